//! Reading and validating a typical job file.

use drover_jobspec::Parser;

const SHOP: &str = include_str!("../tests/jobspec/samples/shop.nomad.hcl");

fn main() {
    divan::main();
}

#[divan::bench(sample_count = 1000)]
fn parse_and_validate_150_lines() -> bool {
    Parser::new()
        .check("shop.nomad.hcl", divan::black_box(SHOP))
        .expect("the sample is valid")
        .1
        .warnings
        .is_empty()
}
