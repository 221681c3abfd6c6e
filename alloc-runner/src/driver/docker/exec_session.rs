//! A further command in a container, as `alloc exec` asks for.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::answers::{Created, State};
use super::engine::{Engine, Frames, Refusal};
use crate::{ExecInput, ExecOutput, ExecSession};

/// The engine cannot end such a command, which only loses its input and output with its session.
pub(super) async fn start(
    engine: Engine,
    container: &str,
    words: &[String],
    terminal: bool,
) -> Result<ExecSession, Refusal> {
    let wanted = json!({
        "Cmd": words, "Tty": terminal, "AttachStdin": true, "AttachStdout": true,
        "AttachStderr": true,
    });
    let created: Created =
        engine.ask(Method::POST, &format!("containers/{container}/exec"), Some(&wanted)).await?;
    let path = format!("exec/{}", created.id);
    let start = engine
        .request(Method::POST, &format!("{path}/start"))
        .header("connection", "Upgrade")
        .header("upgrade", "tcp")
        .json(&json!({ "Tty": terminal }));
    let (mut reader, mut writer) = tokio::io::split(
        engine.send(start).await?.upgrade().await.map_err(|error| engine.lost(&error))?,
    );
    Ok(ExecSession::start(move |mut typed, shown| async move {
        let feeding = async {
            while let Some(input) = typed.recv().await {
                match input {
                    ExecInput::Data(bytes) => drop(writer.write_all(&bytes).await),
                    ExecInput::End if terminal => drop(writer.write_all(b"\x04").await),
                    ExecInput::End => drop(writer.shutdown().await),
                    ExecInput::Resize { rows, columns } => drop(
                        engine
                            .call(Method::POST, &format!("{path}/resize?h={rows}&w={columns}"))
                            .await,
                    ),
                }
            }
            std::future::pending().await
        };
        let showing = async {
            let mut frames = Frames::default();
            let mut bytes = vec![0; 32 << 10];
            while let Ok(length @ 1..) = reader.read(&mut bytes).await {
                for (is_stderr, data) in if terminal {
                    vec![(false, bytes[..length].to_vec())]
                } else {
                    frames.feed(&bytes[..length])
                } {
                    let _session_ends_too = shown
                        .send(if is_stderr {
                            ExecOutput::Stderr(data)
                        } else {
                            ExecOutput::Stdout(data)
                        })
                        .await;
                }
            }
        };
        tokio::select! {
            () = feeding => {}
            () = showing => {}
        }
        // The output can end a moment before the engine has the exit.
        loop {
            match engine.ask::<State>(Method::GET, &format!("{path}/json"), None).await {
                Ok(found) if found.running == Some(true) => {
                    tokio::time::sleep(Duration::from_millis(20)).await
                }
                found => return found.ok().and_then(|found| found.exit_code).unwrap_or(-1),
            }
        }
    }))
}
