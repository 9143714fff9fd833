//! Ports' descriptions and counters.

use anyhow::Result;

use super::ports::chosen;
use super::{Args, Command};
use crate::session::Session;
use crate::text::{self, MODEL_LABEL};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command("show port info <port>|all", "Shows a port's state and limits", info),
    Command("show port summary <port>|all", "Shows a line for each port", summary),
    Command("show port stats <port>|all", "Shows the counters, and rates since they were last shown", stats),
    Command("show port xstats <port>|all", "Shows every counter, under DPDK's names", xstats),
    Command("show port account <port>|all", "Shows where every frame went, between wire and application", account),
    Command("clear port stats|xstats <port>|all", "Counts from zero; xstats clears the account too", clear),
    Command("show fwd stats all", "Shows the statistics since start, as stop does", |session, _| session.show_forward_stats()),
    Command("clear fwd stats all", "Counts those from zero", |session, _| session.clear_forward_stats()),
    Command("show config fwd|rxtx", "Shows the streams, or the queues and offloads", config),
];

fn info(session: &mut Session, args: &Args) -> Result<()> {
    let block = |port| session.say(text::info::port(&session.testbed, &session.config, port)?);
    chosen(session, args, 0)?.into_iter().try_for_each(block)
}

fn summary(session: &mut Session, args: &Args) -> Result<()> {
    let ports = chosen(session, args, 0)?;
    session.say(text::info::table(&session.testbed, &ports)?)
}

fn stats(session: &mut Session, args: &Args) -> Result<()> {
    session.show_port_stats(&chosen(session, args, 0)?)
}

fn xstats(session: &mut Session, args: &Args) -> Result<()> {
    for port in chosen(session, args, 0)? {
        let counters = session.testbed.ports[&port].port.xstats()?;
        session.say(format!("###### NIC extended statistics for port {port:<2}"))?;
        for (name, count) in counters {
            session.say(format!("{name}: {count}"))?;
        }
        label(session, port)?;
    }
    Ok(())
}

fn account(session: &mut Session, args: &Args) -> Result<()> {
    for port in chosen(session, args, 0)? {
        // The sums agree only while no frame is on the move.
        let account =
            session.paused(|session| Ok(session.testbed.ports[&port].port.account()?))?;
        session.say(format!("###### Account for port {port}"))?;
        session.say(account.to_string().trim_end())?;
        label(session, port)?;
    }
    Ok(())
}

fn label(session: &Session, port: usize) -> Result<()> {
    (session.testbed.model(port)).map_or(Ok(()), |_| session.say(MODEL_LABEL))
}

fn clear(session: &mut Session, args: &Args) -> Result<()> {
    let (ports, extended) = (chosen(session, args, 1)?, args.is(0, "xstats"));
    session.clear_stats(&ports, extended)?;
    let kind = if extended { "extended " } else { "" };
    let cleared = |port| session.say(format!("\n  NIC {kind}statistics for port {port} cleared"));
    ports.into_iter().try_for_each(cleared)
}

fn config(session: &mut Session, args: &Args) -> Result<()> {
    session.say(match args.is(0, "fwd") {
        true => text::config::forwarding(&session.config),
        false => text::config::queues(&session.config),
    })
}
