//! Reading a typical job file.

use anyhow::{Result, ensure};
use drover_jobspec::Parser;

use crate::trial::{Trial, millis, quantile, timed};

const SHOP: &str = include_str!("../../../jobspec/tests/jobspec/samples/shop.nomad.hcl");

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    let mut times = Vec::new();
    for _ in 0..trial.size(1000, 3) {
        let (checked, time) = timed(|| Parser::new().check("shop.nomad.hcl", SHOP));
        ensure!(checked?.1.job.id.as_str() == "shop", "it has read another job");
        times.push(millis(time));
    }
    trial.figure(
        format!("A file of {} lines", SHOP.lines().count()),
        quantile(&mut times, 0.5),
        "ms",
    );
    Ok(())
}
