//! The forwarding loop whose use of the bus is counted.

use anyhow::{Result, ensure};
use mlx_pmd::model::{BusParameters, Model, Spec};
use mlx_pmd::*;
use mlx_pmd_tools::bus_count::{Measurement, Row, Workload};
use mlx_pmd_tools::devices::model_failures;

use crate::traffic::probe::port_config;

/// How often the queues are polled for one burst before it counts as lost.
const MAX_POLLS: usize = 1000;

fn forward(
    model: &Model,
    queues: &mut Queues,
    mut measurement: Measurement,
    burst: usize,
) -> Result<Row> {
    let mut burst = Burst::new(burst)?;
    let (mut offered, mut polls) = (0, 0);
    loop {
        if let Some(row) = measurement.advance()? {
            return Ok(row);
        }
        if measurement.offered() != offered {
            (offered, polls) = (measurement.offered(), 0);
        }
        polls += 1;
        ensure!(polls <= MAX_POLLS, "burst {offered} did not leave whole");
        model.settle();
        for (rx, tx) in queues.rx.iter_mut().zip(&mut queues.tx) {
            if rx.receive(&mut burst)? != 0 {
                tx.send(&mut burst)?;
                ensure!(
                    burst.is_empty(),
                    "burst {offered} did not fit its send queue"
                );
            }
        }
        model.settle();
    }
}

/// Forwards one workload on a card of its own, with the default rings and pool. Fails unless every
/// frame leaves as it came.
pub fn count(
    spec: &Spec,
    options: &CardOptions,
    workload: Workload,
    parameters: BusParameters,
) -> Result<Row> {
    let model = spec.build_with(None);
    let mut config = port_config(workload.frame);
    (config.rx_queues, config.tx_queues) = (workload.queues, workload.queues);
    let domain = Domain::default();
    let device = domain.attach_model(&model)?;
    let pool = Pool::new(&domain, &PoolConfig::for_ports(&config, 1))?;
    let card = Card::open(device, options)?;
    let mut queues = card.port(0)?.start(&config, &pool)?;

    let measurement = Measurement::new(&model, workload, parameters)?;
    let row = forward(&model, &mut queues, measurement, workload.burst)?;
    drop(queues);
    card.close()?;
    model_failures(&model)
        .into_iter()
        .next()
        .map_or(Ok(row), Err)
}
