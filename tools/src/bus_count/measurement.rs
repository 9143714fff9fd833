//! Offers a [`Workload`] to whatever driver forwards on a model, and takes the model's counts.
//!
//! The queues get whole bursts in turn, each only after the one before has left. As many bursts as
//! are counted go first, uncounted, so that rings and caches are in their steady state.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use mlx_pmd_model::{BusParameters, Model};

use super::row::Row;
use super::workload::Workload;

/// One workload in progress. Its owner lets the driver work between calls of `advance`.
pub struct Measurement {
    model: Model,
    workload: Workload,
    parameters: BusParameters,
    /// The flows that RSS leads to each queue.
    flows: Vec<Vec<u16>>,
    /// How many bursts have been offered.
    offered: usize,
    /// The frames of the last burst that have not left yet.
    in_flight: Vec<Vec<u8>>,
}

/// Asks the model which flows its driver's RSS settings lead to each queue.
fn find_flows(model: &Model, workload: Workload) -> Result<Vec<Vec<u16>>> {
    let mut by_queue = BTreeMap::<u32, Vec<u16>>::new();
    // That is four times as many as it takes on average, and enough to find a surplus queue.
    let candidates = (4 * workload.queues * workload.burst).max(4096);
    for flow in (0..=u16::MAX).take(candidates) {
        let queue = model.receive_queue_for(&workload.build_frame(flow, 0));
        let queue = queue.context("the port does not receive frames for other addresses")?;
        by_queue.entry(queue).or_default().push(flow);
    }
    ensure!(
        by_queue.len() == workload.queues,
        "the port spreads its flows over {} queues, not {}",
        by_queue.len(),
        workload.queues
    );
    Ok(by_queue.into_values().collect())
}

impl Measurement {
    /// The model must have no wire, and its driver must have started the port.
    pub fn new(model: &Model, workload: Workload, parameters: BusParameters) -> Result<Self> {
        let flows = find_flows(model, workload)?;
        // What the driver has sent so far is no part of this workload.
        model.take_sent();
        Ok(Measurement {
            model: model.clone(),
            workload,
            parameters,
            flows,
            offered: 0,
            in_flight: Vec::new(),
        })
    }

    /// How many bursts have been offered, for a caller that watches for a stall.
    pub fn offered(&self) -> usize {
        self.offered
    }

    /// Checks the frames that have left, and offers the next burst once all have. Returns the
    /// result after the last one.
    pub fn advance(&mut self) -> Result<Option<Row>> {
        let sent = self.model.take_sent();
        if !self.in_flight.starts_with(&sent) {
            bail!("burst {} did not leave as it arrived", self.offered);
        }
        self.in_flight.drain(..sent.len());
        if !self.in_flight.is_empty() {
            return Ok(None);
        }
        let Workload { burst, queues, .. } = self.workload;
        let bursts = self.workload.bursts();
        if self.offered == 2 * bursts {
            let counts = self
                .model
                .bus_counts()
                .context("this card has no bus counts")?;
            return Ok(Some(Row::new(self.workload, counts)));
        }
        if self.offered == bursts {
            self.model.count_bus(self.parameters);
        }
        let first = self.offered * burst;
        let flows = self.flows[self.offered % queues].iter().cycle();
        let frames = (first..first + burst).zip(flows);
        let build = |(number, &flow)| self.workload.build_frame(flow, number as u32);
        self.in_flight = frames.map(build).collect();
        self.model.inject_burst(&self.in_flight);
        self.offered += 1;
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use mlx_pmd::*;
    use mlx_pmd_model::Profile;

    use super::*;

    fn workload(queues: usize) -> Workload {
        Workload {
            frame: 64,
            burst: 4,
            queues,
        }
    }

    #[test]
    fn a_wrong_number_of_queues_or_a_changed_frame_fails() {
        let model = Model::builder(Profile::Cx6dx).build();
        let measure = |queues| Measurement::new(&model, workload(queues), BusParameters::default());
        let refusal = |queues| measure(queues).err().unwrap().to_string();
        assert!(refusal(1).contains("does not receive"));

        let domain = Domain::default();
        let device = domain.attach_model(&model).unwrap();
        let config = PortConfig::default().with_promiscuous(true);
        let pool = Pool::new(&domain, &PoolConfig::for_ports(&config, 1)).unwrap();
        let card = Card::open(device, &CardOptions::default()).unwrap();
        let Queues { mut rx, mut tx } = card.port(0).unwrap().start(&config, &pool).unwrap();
        assert!(refusal(2).contains("over 1 queues, not 2"));

        let (mut measurement, mut burst) = (measure(1).unwrap(), Burst::default());
        for flip in [0, 1] {
            assert!(measurement.advance().unwrap().is_none());
            model.settle();
            assert_eq!(rx[0].receive(&mut burst).unwrap(), 4);
            burst.iter_mut().last().unwrap()[59] ^= flip;
            tx[0].send(&mut burst).unwrap();
            model.settle();
        }
        let error = measurement.advance().err().unwrap();
        assert_eq!(error.to_string(), "burst 2 did not leave as it arrived");
    }
}
