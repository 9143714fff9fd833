//! `--selftest`: checks each card feature by feature, through its internal loopback.

mod checks;
mod session;

use anyhow::{Result, bail};
use mlx_pmd::CardInfo;
use mlx_pmd_tools::cli::{Console, Interrupt};
use mlx_pmd_tools::devices::Selection;
use serde_json::{Value, json};

use checks::{CHECKS, Verdict};
use session::Subject;

pub fn run(selection: &Selection, console: Console) -> Result<()> {
    let interrupt = Interrupt::catch()?;
    let (mut cards, mut failures) = (Vec::new(), Vec::new());
    for target in selection.unplugged() {
        for &index in &target.ports {
            let subject = Subject {
                target: &target,
                index,
                interrupt,
            };
            cards.push(test_port(subject, console, &mut failures)?);
        }
    }
    console.document(&json!({"ok": failures.is_empty(), "cards": cards}))?;
    if !failures.is_empty() {
        bail!(
            "self-test failed: {}; RUST_LOG=debug shows every firmware command",
            failures.join("; ")
        );
    }
    console.text("Self-test passed")
}

fn test_port(subject: Subject, console: Console, failures: &mut Vec<String>) -> Result<Value> {
    let facts = session::survey(subject)?;
    let CardInfo {
        name,
        product,
        firmware,
        modelled,
        ports,
        ..
    } = &facts.info;
    let name = match ports {
        1 => name.clone(),
        _ => format!("{name} port {}", subject.index),
    };
    let kind = if *modelled { " (model)" } else { "" };
    let link = if facts.link_up { "up" } else { "down" };
    console.text(format_args!(
        "{name}: {product}{kind}, firmware {firmware}, link {link}"
    ))?;
    let (mut rows, mut failed) = (Vec::new(), Vec::new());
    for check in CHECKS {
        if subject.interrupt.arrived() {
            bail!("the self-test was interrupted");
        }
        let (result, detail) = match check.run(subject, &facts) {
            Ok(Verdict::Passed(detail)) => ("passed", detail),
            Ok(Verdict::Skipped(reason)) => ("skipped", reason.into()),
            Err(error) => {
                failed.push(check.feature);
                ("failed", error.to_string())
            }
        };
        console.text(format_args!("  {:<24}{result:<9}{detail}", check.feature))?;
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
        "link_up": facts.link_up,
        "checks": rows,
    }))
}
