//! A scenario's curves as an SVG file.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::report::{Curve, number};
use crate::scenarios::Scenario;

const COLOURS: [RGBColor; 4] = [
    RGBColor(180, 83, 15),
    RGBColor(63, 127, 206),
    RGBColor(53, 163, 120),
    RGBColor(138, 111, 209),
];
const FONT: &str = "sans-serif";

/// One chart for each pair of axes, side by side. Without curves there is no file.
pub(crate) fn draw(scenario: &Scenario, curves: &[Curve], file: &Path) -> Result<()> {
    let mut charts: Vec<Vec<&Curve>> = Vec::new();
    for curve in curves {
        match charts.iter_mut().find(|chart| chart[0].axes == curve.axes) {
            Some(chart) => chart.push(curve),
            None => charts.push(vec![curve]),
        }
    }
    if charts.is_empty() {
        return Ok(());
    }
    let page = SVGBackend::new(file, (700.max(400 * charts.len() as u32), 330)).into_drawing_area();
    page.fill(&WHITE)?;
    let body = page.titled(scenario.about, (FONT, 17))?;
    body.split_evenly((1, charts.len()))
        .iter()
        .zip(&charts)
        .try_for_each(|(area, curves)| chart(area, curves))?;
    page.present().with_context(|| format!("cannot write {}", file.display()))
}

fn chart(area: &DrawingArea<SVGBackend<'_>, Shift>, curves: &[&Curve]) -> Result<()> {
    let points = || curves.iter().flat_map(|curve| &curve.points);
    let (right, top) =
        points().fold((1e-6_f64, 1e-6_f64), |(right, top), &(x, y)| (right.max(x), top.max(y)));
    let mut chart = ChartBuilder::on(area)
        .margin(14)
        .margin_right(30)
        .x_label_area_size(40)
        .y_label_area_size(80)
        .build_cartesian_2d(0.0..right, 0.0..top * 1.1)?;
    let [across, up] = &curves[0].axes;
    let label = |value: &f64| number(*value);
    chart
        .configure_mesh()
        .x_desc(across)
        .y_desc(up)
        .x_labels(6)
        .y_labels(6)
        .x_label_formatter(&label)
        .y_label_formatter(&label)
        .label_style((FONT, 14))
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.1))
        .draw()?;
    for (curve, colour) in curves.iter().zip(COLOURS.into_iter().cycle()) {
        let line = chart
            .draw_series(LineSeries::new(curve.points.iter().copied(), colour.stroke_width(2)))?;
        line.label(&curve.name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], colour.stroke_width(2)));
    }
    if curves.len() > 1 {
        chart
            .configure_series_labels()
            .position(SeriesLabelPosition::LowerRight)
            .label_font((FONT, 14))
            .background_style(WHITE.mix(0.8))
            .draw()?;
    }
    Ok(())
}
