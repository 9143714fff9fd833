//! Starting, stopping and shaping the forwarding.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use clap::ValueEnum;

use super::ports::{chosen, edit};
use super::{Args, Command};
use crate::input::Script;
use crate::mode::Mode;
use crate::session::{Session, Stop};
use crate::stream::{Recorder, Request};

pub(super) const LOAD: &str = "load <file>";

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command("start", "Starts forwarding", |session, _| session.start(0)),
    Command("start tx_first [<n>]", "The same, and each stream first sends n bursts, or one", start_first),
    Command("stop", "Stops forwarding and shows its statistics", stop),
    Command("wait", "Waits until every rx_pcap has been forwarded to its end", wait),
    Command("sleep <seconds>", "Waits while forwarding goes on", sleep),
    Command("quit|exit", "Stops forwarding and closes the cards", quit),
    Command(LOAD, "Runs a command file", load),
    Command("help|? [<word>]", "Lists the commands: all, a section's, or those with a word", help),
    Command("set fwd io|mac|macswap|rxonly|txonly|csum|icmpecho|flowgen", "Chooses the mode", set_mode),
    Command("set verbose <level>", "Shows each packet: 0 none, 1 received, 2 sent, 3 both", set_verbose),
    Command("set txpkts <lengths>", "Sets the length of generated frames; several are added up", set_txpkts),
    Command("set burst <n>", "Sets the packets per burst", set_burst),
    Command("set nbcore <n>", "Sets the number of forwarding threads", set_threads),
    Command("set eth-peer <port> <mac>", "Sets the destination of frames that a port addresses", set_peer),
    Command("set txrate <rate>", "Limits what each port sends, as in 10kpps or 2.5Gbps; 0 is no limit", set_rate),
    Command("set port <port> queue <queue> rate <mbps>", "Gives a send queue a limit in place of its port's; 0 takes it away", set_queue_rate),
    Command("capture start <port> <file> [rx|tx|both]", "Writes a port's packets to a pcap file", start_capture),
    Command("capture stop <port>|all", "Completes the file", stop_capture),
];

fn start_first(session: &mut Session, args: &Args) -> Result<()> {
    session.start(if args.has(0) { args.number(0) } else { 1 })
}

fn stop(session: &mut Session, _: &Args) -> Result<()> {
    let was_forwarding = session.is_forwarding();
    session.stop()?;
    match was_forwarding {
        true => session.say("\nDone."),
        false => Ok(()),
    }
}

fn wait(session: &mut Session, _: &Args) -> Result<()> {
    ensure!(session.is_forwarding(), "Packet forwarding not started");
    ensure!(
        !session.config.finite_inputs().is_empty(),
        "nothing would end the wait: it needs an rx_pcap without infinite_rx, \
         and a mode that does not generate"
    );
    session.await_inputs();
    // That ended the threads, which the end of a pause starts again.
    session.paused(|_| Ok(()))
}

fn sleep(session: &mut Session, args: &Args) -> Result<()> {
    session.sleep(args.time(0));
    Ok(())
}

fn quit(session: &mut Session, _: &Args) -> Result<()> {
    session.end(Stop::Quit);
    Ok(())
}

fn load(session: &mut Session, args: &Args) -> Result<()> {
    let script = Script::read(Path::new(&args.word(0)))?;
    if let Err(error) = session.protect_command_files(script.files()) {
        // Even at the prompt this ends the run, or the next `start` would overwrite the file.
        session.fail(error);
        return Ok(());
    }
    script.run(session)
}

fn help(session: &mut Session, args: &Args) -> Result<()> {
    let topic = args.has(1).then(|| args.word(1));
    session.say(super::help(topic.as_deref())?)
}

fn set_mode(session: &mut Session, args: &Args) -> Result<()> {
    let mode = Mode::from_str(&args.word(0), false).map_err(|error| anyhow!(error))?;
    session.configure(|config| config.mode = mode)?;
    session.say(format!("Set {mode} packet forwarding mode"))
}

fn set_verbose(session: &mut Session, args: &Args) -> Result<()> {
    let (old, level) = (session.config.verbose, args.number(0));
    let ports = session.config.ports.keys();
    let cards: Vec<_> = (ports.map(|&port| session.testbed.card(port).capabilities())).collect();
    session.configure(|config| {
        config.verbose = level;
        // These cost time, so a port reports them only once somebody looks.
        for (settings, has) in config.ports.values_mut().zip(cards).filter(|_| level > 0) {
            let port = &mut settings.port;
            port.rx_packet_type = has.rx_packet_type;
            (port.rx_hash, port.rx_mark) = (has.rx_hash, has.rx_mark);
        }
    })?;
    session.say(format!("Change verbose level from {old} to {level}"))
}

fn set_txpkts(session: &mut Session, args: &Args) -> Result<()> {
    session.configure(|config| config.generated_len = args.number(0))
}

fn set_burst(session: &mut Session, args: &Args) -> Result<()> {
    let burst = args.number(0);
    session.configure(|config| config.burst = burst)?;
    session.say(format!("Number of packets per burst set to {burst}"))
}

fn set_threads(session: &mut Session, args: &Args) -> Result<()> {
    let threads = args.number(0);
    session.configure(|config| config.threads = threads)?;
    session.say(format!("Number of forwarding cores set to {threads}"))
}

fn set_peer(session: &mut Session, args: &Args) -> Result<()> {
    edit(session, args, 0, |settings| settings.peer = args.mac(1))
}

fn set_rate(session: &mut Session, args: &Args) -> Result<()> {
    session.configure(|config| config.rate = args.rate(0))?;
    session.say(match args.rate(0) {
        Some(rate) => format!("Each port sends at most {rate}"),
        None => "Ports send without a limit".into(),
    })
}

fn set_queue_rate(session: &mut Session, args: &Args) -> Result<()> {
    let (queue, last) = (args.number(1), session.config.largest().tx_queues - 1);
    ensure!(
        queue <= last,
        "Invalid queue {queue}: the last send queue is {last}"
    );
    edit(session, args, 0, |settings| {
        match args.number(2) {
            0 => settings.queue_rates.remove(&queue),
            mbps => settings.queue_rates.insert(queue, mbps as u64),
        };
    })
}

fn start_capture(session: &mut Session, args: &Args) -> Result<()> {
    let side = if args.has(2) { &args.word(2) } else { "both" };
    let (port, path) = (args.number(0), args.word(1));
    let request = Request::new(port, side, &path);
    let (config, scripts) = (&session.config, &session.scripts);
    let recorder = Recorder::new(request, config, &session.recorders, scripts)?;
    session.paused(|session| Ok(session.recorders.insert(port, recorder)))?;
    session.say(format!("Port {port}: capturing to {path:?}"))
}

fn stop_capture(session: &mut Session, args: &Args) -> Result<()> {
    let ports = chosen(session, args, 0)?;
    let stopped: Vec<_> = session.paused(|session| {
        let recorders = &mut session.recorders;
        Ok((ports.iter().filter_map(|port| recorders.remove(port))).collect())
    })?;
    ensure!(!stopped.is_empty(), "nothing is being captured there");
    let reports: Vec<_> = stopped.iter().map(|recorder| recorder.flush()).collect();
    (reports.into_iter()).try_for_each(|report| session.say(report?))
}
