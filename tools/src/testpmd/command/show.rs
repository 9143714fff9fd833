//! Commands that show and clear port information and statistics.

use anyhow::Result;

use super::definition::Command;
use super::ports::selected_ports;
use super::values::Args;
use crate::testpmd::session::Session;
use crate::testpmd::text::{self, MODEL_LABEL};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command::new("show port info <port>|all", "Shows a port's state and limits", info),
    Command::new("show port summary <port>|all", "Shows a line for each port", summary),
    Command::new("show port stats <port>|all", "Shows the counters, and rates since they were last shown", stats),
    Command::new("show port xstats <port>|all", "Shows every counter, under DPDK's names", xstats),
    Command::new("show port account <port>|all", "Shows where every frame went, between wire and application", account),
    Command::new("clear port stats|xstats <port>|all", "Counts from zero; xstats clears the account too", clear),
    Command::new("show fwd stats all", "Shows the statistics since start, as stop does", |session, _| session.show_forward_stats()),
    Command::new("clear fwd stats all", "Counts those from zero", |session, _| session.clear_forward_stats()),
    Command::new("show config fwd|rxtx", "Shows the streams, or the queues and offloads", config),
];

fn info(session: &mut Session, args: &Args) -> Result<()> {
    let block =
        |port| session.print_line(text::info::port(&session.testbed, &session.config, port)?);
    selected_ports(session, args, 0)?
        .into_iter()
        .try_for_each(block)
}

fn summary(session: &mut Session, args: &Args) -> Result<()> {
    let ports = selected_ports(session, args, 0)?;
    session.print_line(text::info::table(&session.testbed, &ports)?)
}

fn stats(session: &mut Session, args: &Args) -> Result<()> {
    session.show_port_stats(&selected_ports(session, args, 0)?)
}

fn xstats(session: &mut Session, args: &Args) -> Result<()> {
    for port in selected_ports(session, args, 0)? {
        let counters = session.testbed.ports[&port].port.xstats()?;
        session.print_line(format!("###### NIC extended statistics for port {port:<2}"))?;
        for (name, count) in counters {
            session.print_line(format!("{name}: {count}"))?;
        }
        label(session, port)?;
    }
    Ok(())
}

fn account(session: &mut Session, args: &Args) -> Result<()> {
    for port in selected_ports(session, args, 0)? {
        // The account balances only while no frame is in flight.
        let account = session
            .with_forwarding_paused(|session| Ok(session.testbed.ports[&port].port.account()?))?;
        session.print_line(format!("###### Account for port {port}"))?;
        session.print_line(account.to_string().trim_end())?;
        label(session, port)?;
    }
    Ok(())
}

fn label(session: &Session, port: usize) -> Result<()> {
    (session.testbed.model(port)).map_or(Ok(()), |_| session.print_line(MODEL_LABEL))
}

fn clear(session: &mut Session, args: &Args) -> Result<()> {
    let (ports, extended) = (selected_ports(session, args, 1)?, args.is(0, "xstats"));
    session.clear_stats(&ports, extended)?;
    let kind = if extended { "extended " } else { "" };
    let cleared =
        |port| session.print_line(format!("\n  NIC {kind}statistics for port {port} cleared"));
    ports.into_iter().try_for_each(cleared)
}

fn config(session: &mut Session, args: &Args) -> Result<()> {
    session.print_line(match args.is(0, "fwd") {
        true => text::config::forwarding(&session.config),
        false => text::config::queues(&session.config),
    })
}
