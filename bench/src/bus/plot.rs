//! The rows as bars in SVG: transactions on the left, and the rates that the links allow on the
//! right.

use anyhow::Result;
use mlx_pmd_tools::bus_count::{PCIE_LINKS, Row};
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::plot_style::{COLOURS, FONT};

const WIDTH: u32 = 1200;
const LABEL_WIDTH: u32 = 250;
const ROW_HEIGHT: u32 = 40;
/// The vertical axis counts in steps, of which so many make a row. Its bars take the middle six.
const STEPS: i32 = 8;

/// One bar of each row.
struct Series {
    label: String,
    colour: RGBColor,
    values: Vec<f64>,
}

fn draw_panel(
    area: &DrawingArea<SVGBackend, Shift>,
    unit: &str,
    labels: Option<&[Row]>,
    series: &[Series],
) -> Result<()> {
    let rows = series[0].values.len() as i32;
    let values = series
        .iter()
        .flat_map(|series| series.values.iter().copied());
    // The rest of the width is for the legend.
    let width = values.fold(0.0, f64::max) * 1.4;
    let top = |row: i32| (rows - row) * STEPS;
    let middles = (0..rows).map(|row| top(row) - STEPS / 2).collect();
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .x_label_area_size(48)
        .y_label_area_size(if labels.is_some() { LABEL_WIDTH } else { 0 })
        .build_cartesian_2d(0.0..width, (0..rows * STEPS).with_key_points(middles))?;
    let label = |y: &i32| {
        labels.map_or(String::new(), |labels| {
            labels[(rows - 1 - y / STEPS) as usize].workload.to_string()
        })
    };
    chart
        .configure_mesh()
        .disable_y_mesh()
        .max_light_lines(0)
        .x_labels(8)
        .x_label_formatter(&|x| format!("{}", (x * 10.0).round() / 10.0))
        .y_label_formatter(&label)
        .x_desc(unit)
        .label_style((FONT, 16))
        .draw()?;
    let height = (STEPS - 2) / series.len() as i32;
    for (
        nth,
        Series {
            label,
            colour,
            values,
        },
    ) in (0..).zip(series)
    {
        let style = colour.filled();
        let bars = (0..).zip(values).map(|(row, &value)| {
            let y = top(row) - 1 - nth * height;
            Rectangle::new([(0.0, y), (value, y - height)], style)
        });
        chart
            .draw_series(bars)?
            .label(label)
            .legend(move |(x, y)| Rectangle::new([(x, y - 5), (x + 20, y + 5)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperRight)
        .label_font((FONT, 16))
        .background_style(WHITE.mix(0.8))
        .draw()?;
    Ok(())
}

/// There must be a row.
pub fn draw(title: &str, rows: &[Row]) -> Result<String> {
    let mut colours = COLOURS.into_iter().cycle();
    let mut series = |label: &str, value: &dyn Fn(&Row) -> f64| Series {
        label: label.into(),
        colour: colours.next().unwrap_or(BLACK),
        values: rows.iter().map(value).collect(),
    };
    let tlps = [
        series("to host", &|row| {
            row.per_packet(row.counts.total().tlps_to_host)
        }),
        series("to card", &|row| {
            row.per_packet(row.counts.total().tlps_to_card)
        }),
    ];
    let rates = PCIE_LINKS.map(|(generation, rate)| {
        series(&format!("PCIe {generation}"), &|row| row.link_limit(rate))
    });

    let mut svg = String::new();
    let height = 120 + ROW_HEIGHT * rows.len().max(3) as u32;
    let area = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
    area.fill(&WHITE)?;
    let panels = area.titled(title, (FONT, 22))?;
    let (left, right) = panels.split_horizontally((WIDTH + LABEL_WIDTH) / 2);
    draw_panel(&left, "TLPs per packet", Some(rows), &tlps)?;
    draw_panel(&right, "Mpps that an x16 link allows", None, &rates)?;
    area.present()?;
    drop((left, right, panels, area));
    Ok(svg)
}
