#![allow(missing_docs)]
use drover_state::raft::*;
use std::io::*;
use std::time::*;
struct M;
impl View for M {
    fn write_to(&self, o: &mut dyn Write) -> Result<()> {
        o.write_all(b"x")
    }
}
impl Machine for M {
    type Output = ();
    type View = M;
    fn apply(&mut self, _: Position, _: &[u8]) -> std::result::Result<(), MachineError> {
        Ok(())
    }
    fn skip(&mut self, _: Position) {}
    fn publish(&mut self) {}
    fn view(&self) -> M {
        M
    }
    fn restore(&mut self, _: Position, _: &mut dyn Read) -> std::result::Result<(), MachineError> {
        Ok(())
    }
}
fn mem(l: &str) {
    let s = std::fs::read_to_string("/proc/self/status").unwrap();
    println!(
        "{l}: {:?}",
        s.lines()
            .filter(|l| l.starts_with("VmHWM")
                || l.starts_with("VmRSS")
                || l.starts_with("RssAnon")
                || l.starts_with("Threads"))
            .map(|l| l.split_whitespace().collect::<String>())
            .collect::<Vec<_>>()
    );
}
fn noise(n: usize, mut x: u64) -> Vec<u8> {
    (0..n)
        .map(|_| {
            x = x.wrapping_mul(6364136223846793005).wrapping_add(1);
            (x >> 56) as u8
        })
        .collect()
}
#[tokio::main(flavor = "current_thread")]
async fn main() {
    let d = std::env::args().nth(1).unwrap();
    let mode = std::env::args().nth(2).unwrap();
    mem("before");
    if mode == "failover" {
        let n = MemoryNetwork::default();
        let ids: Vec<_> = (1..=3).filter_map(ServerId::new).collect();
        let rs: Vec<_> = ids
            .iter()
            .map(|i| {
                let r = Replica::start(
                    Config::new(*i).bootstrap(ids.iter().map(|i| (*i, ""))),
                    M,
                    SledStore::open(format!("{d}/{i}")).unwrap(),
                    n.transport(*i),
                )
                .unwrap();
                n.attach(&r);
                r
            })
            .collect();
        let w = async |skip: usize| loop {
            for (i, r) in rs.iter().enumerate() {
                if i != skip && r.propose(vec![1]).await.is_ok() {
                    return i;
                }
            }
            tokio::time::sleep(Duration::from_millis(2)).await
        };
        let mut v = vec![];
        let mut dep = 0;
        for _ in 0..11 {
            let l = w(9).await;
            n.isolate(ids[l]);
            tokio::time::sleep(Duration::from_millis(250)).await;
            n.heal();
            tokio::time::sleep(Duration::from_millis(400)).await;
            let l2 = w(9).await;
            if l2 != l {
                dep += 1
            }
            n.isolate(ids[l2]);
            let t = Instant::now();
            w(l2).await;
            v.push(t.elapsed().as_millis());
            n.heal();
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        v.sort();
        println!("{v:?} deposed {dep}");
        return;
    }
    let t = Instant::now();
    let s = SledStore::open(&d).unwrap();
    println!("open {:?}", t.elapsed());
    let id = ServerId::new(1).unwrap();
    let r = Replica::start(Config::new(id).bootstrap([(id, "")]), M, s, NoPeers).unwrap();
    r.propose(vec![1]).await.unwrap();
    println!("first write {:?}", t.elapsed());
    mem("idle");
    if mode == "open" {
        return;
    }
    let t = Instant::now();
    for i in 0..1000 {
        r.propose(noise(500, i)).await.unwrap();
    }
    println!("serial {:?}", t.elapsed() / 1000);
    if mode == "serial" {
        return;
    }
    let t = Instant::now();
    let mut j = tokio::task::JoinSet::new();
    for c in 0..16 {
        let r = r.clone();
        j.spawn(async move {
            for i in 0..1500 {
                r.propose(noise(500, c * 9999 + i)).await.unwrap();
            }
        });
    }
    j.join_all().await;
    println!("16 conns {:.0}/s", 24000. / t.elapsed().as_secs_f64());
    mem("after");
    let t = Instant::now();
    for _ in 0..100000 {
        r.read_barrier().await.unwrap();
    }
    println!("barrier {:?}", t.elapsed() / 100000);
    let t = Instant::now();
    for i in 0..2000 {
        r.propose(noise(100_000, i)).await.unwrap();
        if i == 999 {
            mem("100MB")
        }
    }
    println!("200MB {:?}", t.elapsed());
    mem("200MB");
    r.shutdown().await;
}
