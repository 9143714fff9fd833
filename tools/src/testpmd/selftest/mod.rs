//! `--selftest`: checks each card feature by feature, through its internal loopback.

mod checks;
mod loopback;

use crate::cli::{Console, Interrupt};
use crate::devices::Selection;
use anyhow::{Result, bail};
use mlx_pmd::CardInfo;
use serde_json::{Value, json};

use checks::{CHECKS, CheckResult};
use loopback::PortUnderTest;

pub fn run(selection: &Selection, console: Console) -> Result<()> {
    let interrupt = Interrupt::catch()?;
    let (mut cards, mut failures) = (Vec::new(), Vec::new());
    for target in selection.cards_without_wires() {
        for &index in &target.ports {
            let under_test = PortUnderTest {
                target: &target,
                index,
                interrupt,
            };
            cards.push(test_port(under_test, console, &mut failures)?);
        }
    }
    console.print_json(&json!({"ok": failures.is_empty(), "cards": cards}))?;
    if !failures.is_empty() {
        bail!(
            "self-test failed: {}; RUST_LOG=debug shows every firmware command",
            failures.join("; ")
        );
    }
    console.print_line("Self-test passed")
}

fn test_port(
    under_test: PortUnderTest,
    console: Console,
    failures: &mut Vec<String>,
) -> Result<Value> {
    let state = loopback::read_card_state(under_test)?;
    let CardInfo {
        name,
        product,
        firmware,
        modelled,
        ports,
        ..
    } = &state.info;
    let name = match ports {
        1 => name.clone(),
        _ => format!("{name} port {}", under_test.index),
    };
    let kind = if *modelled { " (model)" } else { "" };
    let link = if state.link_up { "up" } else { "down" };
    console.print_line(format_args!(
        "{name}: {product}{kind}, firmware {firmware}, link {link}"
    ))?;
    let (mut rows, mut failed) = (Vec::new(), Vec::new());
    for check in CHECKS {
        if under_test.interrupt.arrived() {
            bail!("the self-test was interrupted");
        }
        let (result, detail) = match check.run(under_test, &state) {
            Ok(CheckResult::Passed(detail)) => ("passed", detail),
            Ok(CheckResult::Skipped(reason)) => ("skipped", reason.into()),
            Err(error) => {
                failed.push(check.feature);
                ("failed", error.to_string())
            }
        };
        console.print_line(format_args!("  {:<24}{result:<9}{detail}", check.feature))?;
        rows.push(json!({"feature": check.feature, "result": result, "detail": detail}));
    }
    if !failed.is_empty() {
        failures.push(format!("{name}: {}", failed.join(", ")));
    }
    Ok(json!({
        "name": name,
        "product": product,
        "firmware": firmware,
        "modelled": modelled,
        "link_up": state.link_up,
        "checks": rows,
    }))
}
