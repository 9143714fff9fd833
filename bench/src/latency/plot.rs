//! The percentile plot, as SVG.

use anyhow::Result;
use plotters::prelude::*;

use super::hgrm::Row;
use crate::plot_style::{COLOURS, FONT};

/// Both axes are logarithmic, and count in steps of which so many make a factor of ten.
const DECADE: i32 = 10_000;

pub struct Curve {
    pub label: String,
    pub rows: Vec<Row>,
}

fn position(value: f64) -> i32 {
    (value.log10() * f64::from(DECADE)).round() as i32
}

impl Curve {
    /// The curve's points. The maximum is drawn at the highest percentile that this many samples
    /// can resolve.
    fn points(&self) -> impl Iterator<Item = (i32, i32)> {
        let samples = self.rows.last().map_or(0, |row| row.count).max(2) as f64;
        self.rows.iter().map(move |row| {
            let one_in = (1.0 / (1.0 - row.quantile)).min(samples);
            (position(one_in), position(row.microseconds.max(0.001)))
        })
    }
}

fn percentile_label(x: &i32) -> String {
    match x / DECADE {
        0 if *x > 0 => "50%".into(),
        0 => "0%".into(),
        1 => "90%".into(),
        2 => "99%".into(),
        nines => format!("99.{}%", "9".repeat(nines as usize - 2)),
    }
}

fn time_label(y: &i32) -> String {
    let nanoseconds = 10f64.powf(f64::from(*y) / f64::from(DECADE) + 3.0);
    let mut units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")].into_iter();
    let (scale, unit) = units
        .find(|&(scale, _)| nanoseconds > 0.99 * scale)
        .unwrap_or((1.0, "ns"));
    format!("{:.0} {unit}", nanoseconds / scale)
}

/// The times 1, 2, 5, 10 and so on that enclose `low` to `high`.
fn time_ticks(low: i32, high: i32) -> Vec<i32> {
    let decades = low.div_euclid(DECADE)..=high.div_euclid(DECADE) + 1;
    let ticks =
        decades.flat_map(|decade| [1.0, 2.0, 5.0].map(|step| decade * DECADE + position(step)));
    let ticks: Vec<_> = ticks.collect();
    let at_most = |y| ticks.partition_point(|&tick| tick <= y);
    ticks[at_most(low) - 1..=at_most(high)].to_vec()
}

/// XML has no way to write most control characters. The backend escapes the rest.
fn printable(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'),
        "\u{fffd}",
    )
}

/// There must be a curve, and each must have a row.
pub fn draw(title: &str, curves: &[Curve]) -> Result<String> {
    let points = || curves.iter().flat_map(Curve::points);
    let nines = (points().map(|(x, _)| x).fold(1, i32::max) + DECADE - 1) / DECADE;
    let percentiles = (0..=nines)
        .map(|nines| nines * DECADE)
        .chain([position(2.0)]);
    let times = || points().map(|(_, y)| y);
    let ticks = time_ticks(times().min().unwrap_or(0), times().max().unwrap_or(0));

    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (960, 560)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption(printable(title), (FONT, 22))
        .margin(12)
        .margin_right(44)
        .x_label_area_size(48)
        .y_label_area_size(84)
        .build_cartesian_2d(
            (0..nines * DECADE).with_key_points(percentiles.collect()),
            (ticks[0]..ticks[ticks.len() - 1]).with_key_points(ticks),
        )?;
    chart
        .configure_mesh()
        .x_label_formatter(&percentile_label)
        .y_label_formatter(&time_label)
        .x_desc("percentile")
        .y_desc("round trip")
        .label_style((FONT, 16))
        .draw()?;
    for (nth, curve) in curves.iter().enumerate() {
        // Each further round of the colours is thinner or thicker than the last.
        let width = [2, 1, 4][nth / COLOURS.len() % 3];
        let style = COLOURS[nth % COLOURS.len()].stroke_width(width);
        chart
            .draw_series(LineSeries::new(curve.points(), style))?
            .label(printable(&curve.label))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font((FONT, 16))
        .background_style(WHITE.mix(0.5))
        .draw()?;
    area.present()?;
    drop((chart, area));
    Ok(svg)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_axes_enclose_the_data_and_a_label_stays_text() {
        let row = |microseconds, quantile, count| Row {
            microseconds,
            quantile,
            count,
        };
        let curve = Curve {
            label: "<b>&\u{1}".into(),
            rows: vec![row(0.7, 0.0, 1), row(1500.0, 1.0, 5000)],
        };
        let svg = draw("title", &[curve]).unwrap();
        for (text, shown) in [
            ("&lt;b&gt;&amp;\u{fffd}", true),
            ("200 ns", false),
            ("500 ns", true),
            ("1 µs", true),
            ("2 ms", true),
            ("5 ms", false),
            ("99.99%", true),
            ("99.999%", false),
        ] {
            assert_eq!(svg.lines().any(|line| line == text), shown, "{text}");
        }
    }
}
