//! Commands and actions in tasks, over Nomad's WebSocket protocol.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use drover_model::AllocId;
use drover_rpc::calls::{CommandInput, CommandOutput, ExecInTask, PrepareExec};
use drover_rpc::{Body, CallError, Items};
use futures_util::{SinkExt, StreamExt, stream};
use http::StatusCode;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};

use crate::http::reply::{Answered, Refusal, Reply};
use crate::http::request::{Api, Verb::Get, id};
use crate::http::router::Router;

const LARGEST_MESSAGE: usize = 1 << 20;
/// How long the caller has to read the last message and close.
const FAREWELL: Duration = Duration::from_secs(5);

pub(super) fn add(router: &mut Router) {
    router.on(Get, "/v1/client/allocation/:alloc/exec", |api| async move {
        exec(&api, api.id("alloc")?).await
    });
    router.on(Get, "/v1/job/*job/action", |api| async move {
        api.require(drover_rpc::Permission::OfJob(
            api.job(),
            drover_model::acl::Capability::ReadJob,
        ))
        .await?;
        exec(&api, id("allocation", api.text("allocID").unwrap_or_default())?).await
    });
}

async fn exec(api: &Api, alloc: AllocId) -> Answered {
    let task = api.text("task").unwrap_or_default().to_owned();
    let prepare =
        PrepareExec { alloc, task: task.clone(), action: api.text("action").map(str::to_owned) };
    let terms = api.call(prepare).await?;
    let (upgrade, key, place) =
        api.upgrade.clone().filter(|_| api.text("ws_handshake") != Some("true")).ok_or_else(
            || Refusal::invalid("this route needs a WebSocket, with the token in a header"),
        )?;
    let command = Some(terms.command)
        .filter(|words| !words.is_empty())
        .or_else(|| serde_json::from_str(api.text("command")?).ok());
    let call = ExecInTask {
        alloc,
        task,
        command: command
            .filter(|words| !words.is_empty())
            .ok_or_else(|| Refusal::invalid("`command` must be a JSON list of strings"))?,
        terminal: api.flag("tty")?,
        on_host: terms.on_host,
    };
    let (input, mut typed) = mpsc::channel::<CommandInput>(4);
    let upload = stream::poll_fn(move |waker| typed.poll_recv(waker)).map(|input| input.to_piece());
    let Body::Many(output) = api.send(call, Some(upload.boxed())).await?.body else {
        return Err(CallError::internal("the node sent no stream").into());
    };
    api.parts.watched.spawn(&tokio::runtime::Handle::current(), "a WebSocket", async move {
        let _place = place;
        if let Ok(socket) = upgrade.await {
            let config = WebSocketConfig::default()
                .max_message_size(Some(LARGEST_MESSAGE))
                .max_frame_size(Some(LARGEST_MESSAGE));
            let socket =
                WebSocketStream::from_raw_socket(TokioIo::new(socket), Role::Server, Some(config))
                    .await;
            relay(socket, input, output.map(|payload| payload?.into_value()).boxed()).await;
        }
    });
    Ok(Reply::empty()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header("Connection", "Upgrade")
        .header("Upgrade", "websocket")
        .header("Sec-WebSocket-Accept", derive_accept_key(key.as_bytes())))
}

fn inputs(frame: &Value) -> impl Iterator<Item = CommandInput> + use<> {
    let side =
        |name: &str| frame["tty_size"][name].as_u64().and_then(|length| length.try_into().ok());
    let data = frame["stdin"]["data"].as_str().and_then(|data| BASE64_STANDARD.decode(data).ok());
    [
        data.map(CommandInput::Data),
        (frame["stdin"]["close"] == true).then_some(CommandInput::End),
        side("height")
            .zip(side("width"))
            .map(|(rows, columns)| CommandInput::Resize(rows, columns)),
    ]
    .into_iter()
    .flatten()
}

async fn relay(
    socket: WebSocketStream<TokioIo<Upgraded>>,
    input: mpsc::Sender<CommandInput>,
    mut output: Items<CommandOutput>,
) {
    let (mut sink, mut messages) = socket.split();
    let typing = async {
        while let Some(Ok(message)) = messages.next().await {
            for typed in inputs(&serde_json::from_slice(&message.into_data()).unwrap_or_default()) {
                let _may_have_ended = input.send(typed).await;
            }
        }
    };
    let showing = async move {
        let mut end = CloseFrame { code: CloseCode::Normal, reason: "".into() };
        while let Some(shown) = output.next().await {
            let frame = match shown {
                Ok(CommandOutput::Stdout(bytes)) => {
                    json!({ "stdout": { "data": BASE64_STANDARD.encode(bytes) } })
                }
                Ok(CommandOutput::Stderr(bytes)) => {
                    json!({ "stderr": { "data": BASE64_STANDARD.encode(bytes) } })
                }
                Ok(CommandOutput::Exited(code)) => {
                    json!({ "exited": true, "result": { "exit_code": code } })
                }
                Err(error) => {
                    // A closing frame holds 123 bytes.
                    let why = error.to_string();
                    end = CloseFrame {
                        code: CloseCode::Error,
                        reason: why[..why.floor_char_boundary(120)].into(),
                    };
                    break;
                }
            };
            sink.send(Message::text(frame.to_string())).await.ok()?;
        }
        drop(output);
        sink.send(Message::Close(Some(end))).await.ok()?;
        tokio::time::sleep(FAREWELL).await;
        Some(())
    };
    tokio::select! {
        () = typing => {}
        _ = showing => {}
    }
}
