//! The checks. Each starts from a reset card with every optional feature off, and turns on one.

use anyhow::{Result, ensure};
use mlx_pmd::{CardOptions, MacAddress, PortConfig};

use super::loopback::{CardState, LoopbackPort, PortUnderTest, RING};

pub enum CheckResult {
    Passed(String),
    Skipped(&'static str),
}

pub struct Check {
    pub feature: &'static str,
    /// Why the check cannot run on this card, with the options that the user gave.
    skip_reason: fn(&CardState, &CardOptions) -> Option<&'static str>,
    prepare: fn(&mut CardOptions, &mut PortConfig),
    traffic: fn(&mut LoopbackPort, &CardState) -> Result<CheckResult>,
}

impl Check {
    pub fn run(&self, under_test: PortUnderTest, state: &CardState) -> Result<CheckResult> {
        let target = under_test.target;
        if let Some(reason) = (self.skip_reason)(state, &target.options) {
            return Ok(CheckResult::Skipped(reason));
        }
        let (mut options, mut config) = (target.options.clone(), PortConfig::default());
        (options.compress_completions, options.multi_packet_send) = (false, false);
        (options.vector_receive, options.vector_send) = (false, false);
        (self.prepare)(&mut options, &mut config);
        let mut loopback = LoopbackPort::open(under_test, &options, config)?;
        await_link(&loopback, state)?;
        let result = (self.traffic)(&mut loopback, state)?;
        loopback.close().map(|()| result)
    }
}

/// A link that came up once has to come up again. Without one, the checks go ahead.
fn await_link(loopback: &LoopbackPort, state: &CardState) -> Result<()> {
    let settled = !state.link_up || loopback.wait_for_link()?;
    ensure!(settled, "the link did not come up again");
    Ok(())
}

fn skip_unless(present: bool, allowed: bool) -> Option<&'static str> {
    match (present, allowed) {
        (false, _) => Some("the card lacks it"),
        (_, false) => Some("a driver option turns it off"),
        _ => None,
    }
}

fn skip_on_vf(state: &CardState, _: &CardOptions) -> Option<&'static str> {
    (state.info.virtual_function).then_some("the host decides this for a virtual function")
}

fn expect_returned(
    loopback: &mut LoopbackPort,
    lengths: &[usize],
    burst: usize,
) -> Result<CheckResult> {
    loopback.exchange(lengths, burst)?;
    Ok(CheckResult::Passed(format!("{} frames", lengths.len())))
}

/// Lengths from 60 to 1,514, and enough of them to wrap every ring twice.
fn mixed_lengths() -> Vec<usize> {
    (0..2 * RING + 7).map(|n| 60 + n * 97 % 1455).collect()
}

const DEFAULT_CHECK: Check = Check {
    feature: "",
    skip_reason: |_, _| None,
    prepare: |_, _| {},
    traffic: |loopback, _| expect_returned(loopback, &mixed_lengths(), 32),
};

pub const CHECKS: &[Check] = &[
    Check {
        feature: "single frames",
        traffic: |loopback, _| expect_returned(loopback, &[60, 61, 64, 127, 128, 1024, 1514], 1),
        ..DEFAULT_CHECK
    },
    Check {
        feature: "bursts and ring wrap",
        ..DEFAULT_CHECK
    },
    Check {
        feature: "multi-packet sends",
        skip_reason: |state, user| {
            skip_unless(state.capabilities.multi_packet_send, user.multi_packet_send)
        },
        prepare: |options, _| options.multi_packet_send = true,
        traffic: |loopback, _| expect_returned(loopback, &mixed_lengths(), 64),
    },
    Check {
        feature: "compressed completions",
        skip_reason: |state, user| {
            let present = state.capabilities.compressed_completions;
            skip_unless(present, user.compress_completions)
        },
        prepare: |options, _| options.compress_completions = true,
        traffic: |loopback, _| {
            loopback.exchange(&[64; 8 * RING], RING / 2)?;
            Ok(match loopback.queues.rx[0].stats().compressed {
                0 => {
                    CheckResult::Skipped("turned on, but the card compressed nothing at this load")
                }
                frames => CheckResult::Passed(format!("{frames} frames")),
            })
        },
    },
    Check {
        feature: "default options",
        skip_reason: |_, user| skip_unless(true, *user == CardOptions::default()),
        prepare: |options, _| *options = CardOptions::default(),
        ..DEFAULT_CHECK
    },
    Check {
        feature: "RSS",
        prepare: |_, config| (config.rx_queues, config.tx_queues) = (4, 4),
        traffic: |loopback, _| {
            let per_queue = loopback.exchange(&mixed_lengths(), 32)?;
            ensure!(
                !per_queue.contains(&0),
                "the queues got {per_queue:?} frames"
            );
            Ok(CheckResult::Passed(format!(
                "{per_queue:?} frames by queue"
            )))
        },
        ..DEFAULT_CHECK
    },
    Check {
        feature: "jumbo frames",
        skip_reason: skip_on_vf,
        prepare: |_, config| config.mtu = 9000,
        traffic: |loopback, _| expect_returned(loopback, &[1515, 4096, 4097, 9014], 4),
    },
    Check {
        feature: "address change",
        skip_reason: skip_on_vf,
        traffic: |loopback, _| {
            let mut mac = loopback.port.mac().0;
            (mac[0], mac[3]) = (mac[0] | 0x02, !mac[3]);
            loopback.port.set_mac(MacAddress(mac))?;
            expect_returned(loopback, &[64; 8], 8)
        },
        ..DEFAULT_CHECK
    },
    Check {
        feature: "counters",
        traffic: |loopback, _| {
            loopback.exchange(&[100; 50], 32)?;
            let stats = loopback.port.stats()?;
            let sent = (stats.tx_packets, stats.tx_bytes, stats.tx_errors);
            let received = stats.rx_packets >= 50 && stats.rx_bytes >= 5000;
            ensure!(
                sent == (50, 5000, 0) && received,
                "50 frames gave {stats:?}"
            );
            Ok(CheckResult::Passed("50 frames".into()))
        },
        ..DEFAULT_CHECK
    },
    Check {
        feature: "stop and start",
        traffic: |loopback, state| {
            loopback.exchange(&[64; 8], 8)?;
            loopback.restart()?;
            await_link(loopback, state)?;
            expect_returned(loopback, &[64; 8], 8)
        },
        ..DEFAULT_CHECK
    },
];
