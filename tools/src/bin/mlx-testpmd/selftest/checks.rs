//! The checks. Each starts from a reset card with every optional feature off, and turns on one.

use anyhow::{Result, ensure};
use mlx_pmd::{CardOptions, MacAddress, PortConfig};

use super::session::{Facts, RING, Session, Subject};

pub enum Verdict {
    Passed(String),
    Skipped(&'static str),
}

pub struct Check {
    pub feature: &'static str,
    /// Why the check cannot run on this card, with the options that the user gave.
    obstacle: fn(&Facts, &CardOptions) -> Option<&'static str>,
    prepare: fn(&mut CardOptions, &mut PortConfig),
    traffic: fn(&mut Session, &Facts) -> Result<Verdict>,
}

impl Check {
    pub fn run(&self, subject: Subject, facts: &Facts) -> Result<Verdict> {
        let target = subject.target;
        if let Some(reason) = (self.obstacle)(facts, &target.options) {
            return Ok(Verdict::Skipped(reason));
        }
        let (mut options, mut config) = (target.options.clone(), PortConfig::default());
        (options.compress_completions, options.multi_packet_send) = (false, false);
        (options.vector_receive, options.vector_send) = (false, false);
        (self.prepare)(&mut options, &mut config);
        let mut session = Session::open(subject, &options, config)?;
        await_link(&session, facts)?;
        let verdict = (self.traffic)(&mut session, facts)?;
        session.close().map(|()| verdict)
    }
}

/// A link that came up once has to come up again. Without one, the checks go ahead.
fn await_link(session: &Session, facts: &Facts) -> Result<()> {
    let settled = !facts.link_up || session.wait_for_link()?;
    ensure!(settled, "the link did not come up again");
    Ok(())
}

fn optional(present: bool, allowed: bool) -> Option<&'static str> {
    match (present, allowed) {
        (false, _) => Some("the card lacks it"),
        (_, false) => Some("a driver option turns it off"),
        _ => None,
    }
}

fn host_decides(facts: &Facts, _: &CardOptions) -> Option<&'static str> {
    (facts.info.virtual_function).then_some("the host decides this for a virtual function")
}

fn pass(session: &mut Session, lengths: &[usize], burst: usize) -> Result<Verdict> {
    session.exchange(lengths, burst)?;
    Ok(Verdict::Passed(format!("{} frames", lengths.len())))
}

/// Lengths from 60 to 1,514, enough for two laps of every ring.
fn mixed() -> Vec<usize> {
    (0..2 * RING + 7).map(|n| 60 + n * 97 % 1455).collect()
}

const PLAIN: Check = Check {
    feature: "",
    obstacle: |_, _| None,
    prepare: |_, _| {},
    traffic: |session, _| pass(session, &mixed(), 32),
};

pub const CHECKS: &[Check] = &[
    Check {
        feature: "single frames",
        traffic: |session, _| pass(session, &[60, 61, 64, 127, 128, 1024, 1514], 1),
        ..PLAIN
    },
    Check {
        feature: "bursts and ring wrap",
        ..PLAIN
    },
    Check {
        feature: "multi-packet sends",
        obstacle: |facts, user| {
            optional(facts.capabilities.multi_packet_send, user.multi_packet_send)
        },
        prepare: |options, _| options.multi_packet_send = true,
        traffic: |session, _| pass(session, &mixed(), 64),
    },
    Check {
        feature: "compressed completions",
        obstacle: |facts, user| {
            let present = facts.capabilities.compressed_completions;
            optional(present, user.compress_completions)
        },
        prepare: |options, _| options.compress_completions = true,
        traffic: |session, _| {
            session.exchange(&[64; 8 * RING], RING / 2)?;
            Ok(match session.queues.rx[0].stats().compressed {
                0 => Verdict::Skipped("turned on, but the card compressed nothing at this load"),
                frames => Verdict::Passed(format!("{frames} frames")),
            })
        },
    },
    Check {
        feature: "default options",
        obstacle: |_, user| optional(true, *user == CardOptions::default()),
        prepare: |options, _| *options = CardOptions::default(),
        ..PLAIN
    },
    Check {
        feature: "RSS",
        prepare: |_, config| (config.rx_queues, config.tx_queues) = (4, 4),
        traffic: |session, _| {
            let spread = session.exchange(&mixed(), 32)?;
            ensure!(!spread.contains(&0), "the queues got {spread:?} frames");
            Ok(Verdict::Passed(format!("{spread:?} frames by queue")))
        },
        ..PLAIN
    },
    Check {
        feature: "jumbo frames",
        obstacle: host_decides,
        prepare: |_, config| config.mtu = 9000,
        traffic: |session, _| pass(session, &[1515, 4096, 4097, 9014], 4),
    },
    Check {
        feature: "address change",
        obstacle: host_decides,
        traffic: |session, _| {
            let mut mac = session.port.mac().0;
            (mac[0], mac[3]) = (mac[0] | 0x02, !mac[3]);
            session.port.set_mac(MacAddress(mac))?;
            pass(session, &[64; 8], 8)
        },
        ..PLAIN
    },
    Check {
        feature: "counters",
        traffic: |session, _| {
            session.exchange(&[100; 50], 32)?;
            let stats = session.port.stats()?;
            let sent = (stats.tx_packets, stats.tx_bytes, stats.tx_errors);
            let received = stats.rx_packets >= 50 && stats.rx_bytes >= 5000;
            ensure!(
                sent == (50, 5000, 0) && received,
                "50 frames gave {stats:?}"
            );
            Ok(Verdict::Passed("50 frames".into()))
        },
        ..PLAIN
    },
    Check {
        feature: "stop and start",
        traffic: |session, facts| {
            session.exchange(&[64; 8], 8)?;
            session.restart()?;
            await_link(session, facts)?;
            pass(session, &[64; 8], 8)
        },
        ..PLAIN
    },
];
