//! Prints a job file as JSON, and then what is wrong with it.
//!
//!     cargo run -p drover-jobspec --example read_job -- JOB_FILE [VARIABLES_FILE...]

use std::error::Error;
use std::process::ExitCode;

use drover_jobspec::{DiskFiles, Parser};

fn read_job() -> Result<(), Box<dyn Error>> {
    let mut paths = std::env::args().skip(1);
    let path = paths.next().ok_or("name a job file")?;
    let mut parser = Parser::new().files(DiskFiles::beside(&path));
    for variables in paths {
        parser = parser.var_file(&variables, std::fs::read(&variables)?);
    }

    let spec = parser.parse(&path, std::fs::read(&path)?)?;
    println!("{:#}", spec.json());

    let valid = parser.validate(&spec)?;
    eprintln!("{}", valid.warnings);
    Ok(())
}

fn main() -> ExitCode {
    read_job()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
