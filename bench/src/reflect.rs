//! The far end of a measurement: sends probes back to where they came from.

use anyhow::Result;
use mlx_pmd::{Burst, MacAddress, QueueError, RxQueue, TxQueue};
use mlx_pmd_tools::cli::Console;
use serde_json::json;

use crate::traffic::{self, Rig, RigArgs, Surroundings, parse_duration, probe};

const BURST: usize = 32;

#[derive(clap::Args)]
pub struct Args {
    /// End after this time [default: at Ctrl-C]
    #[arg(long, value_name = "SECONDS", value_parser = parse_duration)]
    duration: Option<u64>,

    /// The longest frame to take, with its FCS
    #[arg(long, value_name = "BYTES", default_value = "1518", value_parser = probe::parse_size)]
    size: usize,

    /// Receive and send queues, shared out among the polling cores
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = traffic::parse_queues)]
    queues: usize,

    /// Send every frame back, not only the probes of mlx-bench. Never on a shared network
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    rig: RigArgs,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    reflected: u64,
    ignored: u64,
    /// Replies for which the send ring had no room.
    dropped: u64,
}

struct Reflector {
    own: MacAddress,
    all: bool,
    end: u64,
}

impl Reflector {
    fn serve(
        &self,
        world: &impl Surroundings,
        queues: &mut [(RxQueue, TxQueue)],
        burst: &mut Burst,
    ) -> Result<Counts, QueueError> {
        let mut counts = Counts::default();
        while world.now() < self.end && !world.stopped() {
            for (rx, tx) in &mut *queues {
                let received = rx.receive(burst)?;
                if received != 0 {
                    burst.retain(|frame| probe::reflect(frame, self.own) || self.other(frame));
                    counts.ignored += (received - burst.len()) as u64;
                    counts.reflected += tx.send(burst)? as u64;
                    counts.dropped += burst.len() as u64;
                    burst.clear();
                }
            }
            world.step(None);
        }
        Ok(counts)
    }

    fn other(&self, frame: &mut [u8]) -> bool {
        self.all && probe::turn_back(frame, self.own)
    }
}

pub fn run(args: &Args, console: Console) -> Result<()> {
    let mut config = probe::port_config(args.size);
    (config.rx_queues, config.tx_queues) = (args.queues, args.queues);
    let mut rig = Rig::open(&args.rig, 1, &config)?;
    let queues = rig.start(&config)?;
    let (pauses, own) = (rig.pauses()?, rig.mac());
    console.text(format_args!(
        "{}\n\nreflecting; send with --dest-mac {own}",
        rig.conditions()
    ))?;

    let reflector = Reflector {
        own,
        all: args.all,
        end: args
            .duration
            .map_or(u64::MAX, |duration| rig.now() + duration),
    };
    let jobs = rig.deal(queues).into_iter().map(|mut queues| {
        let (reflector, rig) = (&reflector, &rig);
        move || Ok(reflector.serve(rig, &mut queues, &mut Burst::new(BURST)?)?)
    });
    let counts = rig.run(jobs, || {})?;
    let sum = |field: fn(&Counts) -> u64| counts.iter().map(field).sum::<u64>();
    let (reflected, ignored, dropped) =
        (sum(|c| c.reflected), sum(|c| c.ignored), sum(|c| c.dropped));
    let (missed, pauses) = (rig.missed()?, rig.pauses()?.since(pauses));
    console.text(format_args!(
        "{reflected} reflected, {ignored} ignored, {dropped} dropped at a full send ring, \
         {missed} missed for want of a buffer\npause frames: {pauses}"
    ))?;
    let run = json!({
        "reflected": reflected,
        "ignored": ignored,
        "dropped": dropped,
        "missed": missed,
        "pause_frames": pauses.json(),
    });
    traffic::finish(rig, console, 1, vec![run], Vec::new())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::traffic::testing::{Bench, without_allocating};

    #[test]
    fn only_probes_are_answered_unless_all_are_asked_for() {
        for (all, reflected) in [(false, 1), (true, 2)] {
            let (bench, mut queues) = Bench::new("model0", 1);
            let mut frame = [0; 60];
            probe::Probes::new(MacAddress([2; 6]), probe::NOBODY, 64).write(&mut frame, 0);
            bench.model.inject(&frame);
            bench.model.inject(&[2; 60]);
            let (own, end) = (MacAddress(bench.model.mac()), 100_000);
            let mut pair = [(queues.rx.remove(0), queues.tx.remove(0))];
            let (reflector, mut burst) = (Reflector { own, all, end }, Burst::new(BURST).unwrap());
            let counts =
                without_allocating(|| reflector.serve(&bench, &mut pair, &mut burst)).unwrap();
            // The plug returns each reply, which must not go round again.
            assert_eq!((counts.reflected, counts.ignored), (reflected, 2));
        }
    }
}
