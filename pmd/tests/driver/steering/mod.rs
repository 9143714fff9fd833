//! RSS, filters and flow rules.

mod cost;
mod failures;
mod filters;
mod frames;
mod reference;
mod rss;
mod rules;
mod software;

use mlx_pmd::model::{Model, Profile};
use mlx_pmd::*;

use crate::rig::*;

/// A promiscuous port that reports marks and hashes, if the card can.
fn steered(profile: Profile, queues: usize) -> PortConfig {
    let mut config = config(16);
    config.rx_queues = queues;
    (config.rx_mark, config.rx_hash) = (profile != Profile::Cx3, profile != Profile::Cx3);
    config
}

fn rig(profile: Profile, queues: usize) -> Rig {
    Rig::new(profile, &steered(profile, queues))
}

/// A ConnectX-6 Dx with one capability changed.
fn rig_with(capability: &str, value: u64) -> Rig {
    let model = Model::builder(Profile::Cx6dx).capability(capability, value);
    let config = steered(Profile::Cx6dx, 4);
    Rig::open(model.build(), &config, &CardOptions::default()).unwrap()
}

#[derive(Debug, PartialEq)]
struct Arrival {
    queue: usize,
    mark: Option<u32>,
    hash: Option<u32>,
}

impl Rig {
    /// Where one frame arrives, if it does. It never arrives twice.
    fn arrival(&mut self, frame: &[u8]) -> Option<Arrival> {
        self.inject(&[frame.to_vec()]);
        let (mut burst, mut arrivals) = (Burst::new(4).unwrap(), Vec::new());
        for (queue, rx) in self.rx.iter_mut().enumerate() {
            rx.receive(&mut burst).unwrap();
            for packet in burst.drain() {
                assert_eq!(*packet, *frame);
                let (mark, hash) = (packet.mark(), packet.rss_hash());
                arrivals.push(Arrival { queue, mark, hash });
            }
        }
        assert!(arrivals.len() <= 1, "{arrivals:?}");
        arrivals.pop()
    }

    fn queue_of(&mut self, frame: &[u8]) -> Option<usize> {
        self.arrival(frame).map(|arrival| arrival.queue)
    }

    fn stop_port(&mut self) {
        self.port.stop().unwrap();
        self.rx.clear();
        self.tx.clear();
    }

    fn start_port(&mut self, config: &PortConfig) {
        let queues = self.port.start(config, &self.pool).unwrap();
        (self.rx, self.tx) = (queues.rx, queues.tx);
    }
}

fn udp_to(port: u16) -> Vec<u8> {
    udp_frame([10, 0, 0, 1], [10, 0, 0, 2], (1000, port))
}

fn udp_rule(port: u16, actions: impl IntoIterator<Item = Action>) -> Rule {
    let udp = Item::new(Header::Udp).is(Field::Destination, port);
    Rule::new([Item::new(Header::Ipv4), udp], actions)
}

fn over(queues: &[usize]) -> Rss {
    let mut rss = Rss::default();
    rss.table = queues.to_vec();
    rss
}
