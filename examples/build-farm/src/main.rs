//! A build farm on the scheduling engine alone. A thread stands for each build.

use std::time::{Duration, SystemTime};
use std::{sync::mpsc, thread};

use drover_scheduler::{Engine, Request, Resource};

const CPU: Resource = Resource::new("cpu");
const GPU: Resource = Resource::new("gpu");

struct Host(&'static str);
struct Build(&'static str, Duration);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let same_arch = |Host(arch): &Host, Build(target, _): &Build| arch == target;
    let mut farm = Engine::builder().filter("arch", same_arch).build();
    farm.add_node("m1", Host("x86"), [CPU.of(16), GPU.of(2)])?;
    farm.add_node("m2", Host("arm"), [CPU.of(8)])?;
    let takes = Duration::from_millis(20);
    farm.submit("shaders", Build("x86", takes), Request::new([CPU.of(2), GPU.of(1)]).count(6))?;
    farm.submit("firmware", Build("arm", takes), Request::new([CPU.of(4)]).count(3))?;
    farm.submit("legacy", Build("mips", takes), Request::new([CPU.of(1)]))?;

    let (done, ended) = mpsc::channel();
    loop {
        for placed in farm.schedule(SystemTime::now()).commit() {
            println!("starting {placed}");
            let done = done.clone();
            thread::spawn(move || {
                thread::sleep(placed.work().1);
                done.send(placed.id())
            });
        }
        if farm.placements().next().is_none() {
            println!("{}", farm.explain("legacy"));
            return Ok(());
        }
        farm.finish(ended.recv()?)?;
    }
}
