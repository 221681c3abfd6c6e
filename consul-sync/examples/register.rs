//! Keeps a small web server registered in Consul, and prints its health until Ctrl-C.
//!
//! `cargo run -p drover-consul-sync --example register -- 127.0.0.1:8500`

use drover_consul_sync::{ConsulSync, HttpConsul, Owner};
use drover_model::job::CheckType;
use drover_model::{CheckInstance, Period, ServiceInstance, ServiceRegistry, Workload};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

async fn greet(mut socket: tokio::net::TcpStream) -> std::io::Result<()> {
    let mut lines = BufReader::new(&mut socket).lines();
    while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    socket
        .write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 5\r\n\r\nhello")
        .await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).ok_or("give the address of a Consul agent")?;
    let sync = ConsulSync::builder(HttpConsul::new(&address)?, Owner::new("demo", "demo-")).start();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let port = listener.local_addr()?.port();

    let id = format!("demo-open-{port}");
    let mut open = CheckInstance { id, address: "127.0.0.1".into(), port, ..Default::default() };
    open.check.kind = Some(CheckType::Http);
    open.check.interval = Period::from_secs(1);
    let mut web = ServiceInstance::default();
    web.id = "demo-web".into();
    web.service.name = "web".into();
    web.address = "127.0.0.1".into();
    web.port = port;
    web.checks = vec![open];
    let workload = Workload { id: "demo".into(), services: vec![web], ..Workload::default() };
    sync.register(workload).await?;
    sync.remove_orphans();

    let mut known = Vec::new();
    let mut interrupt = std::pin::pin!(tokio::signal::ctrl_c());
    loop {
        known = tokio::select! {
            results = sync.check_results("demo", Some(&known)) => results,
            Ok((socket, _)) = listener.accept() => {
                tokio::spawn(greet(socket));
                continue;
            }
            _ = &mut interrupt => break,
        };
        println!("{}: {}", known[0].status, known[0].output);
    }
    sync.deregister("demo").await?;
    Ok(sync.flush().await?)
}
