//! Firmware link aggregation between the two functions of a card.
//!
//! | After | Sent frames leave by | Frames from port 2 go to |
//! |---|---|---|
//! | Nothing | The function's own port | The second function's root table |
//! | CREATE_LAG | The port that their TIS names, remapped | The same |
//! | CREATE_VPORT_LAG | The same | The first function's root table |
//! | A demux table | The same | The same, but from that table back to the second's root |
//!
//! That is the message of Linux's commit 84df61ebc69b, "Add HW interfaces used by LAG". The card
//! never remaps by itself: the driver watches the links.

pub mod demux;
pub mod traffic;

use super::Mlx5;
use super::command::{Call, Outcome, ensure, not_modelled};
use super::layout::{create_lag_in, general, lagc, modify_lag_in};

pub const PORTS: u32 = 2;
const QUEUE_AFFINITY: u32 = 0;
/// The bit of MODIFY_LAG's `field_select` for the remap.
const SELECT_REMAP: u32 = 1;

/// The card's LAG, which its first function holds.
#[derive(Clone, Copy)]
pub struct Lag {
    /// The port that each affinity leads to. Both count from 1.
    remap: [u32; 2],
    /// Whether CREATE_VPORT_LAG is in force.
    merged: bool,
}

/// What a function knows of the other, as of the start of its step.
#[derive(Clone, Copy, Default)]
pub struct Sighting {
    running: bool,
    lag: Option<Lag>,
}

impl Lag {
    pub fn names(&self) -> impl Iterator<Item = String> {
        let merged = self.merged.then(|| "the vport LAG".to_owned());
        merged.into_iter().chain(["the LAG".to_owned()])
    }
}

fn read_remap(context: &[u8]) -> Outcome<[u32; 2]> {
    let mode = lagc::port_select_mode.get(context);
    ensure!(
        mode == QUEUE_AFFINITY,
        BadParameter,
        "port_select_mode is {mode}, and this card has no port_selection_cap"
    );
    ensure!(
        !lagc::lag_state.is_set(context),
        BadParameter,
        "lag_state is read-only"
    );
    let remap = [lagc::tx_remap_affinity_1, lagc::tx_remap_affinity_2].map(|to| to.get(context));
    ensure!(
        remap.iter().all(|port| (1..=PORTS).contains(port)),
        BadParameter,
        "the remap is {remap:?}, and the ports are 1 and 2"
    );
    Ok(remap)
}

impl Mlx5 {
    /// The card's LAG, as either function sees it.
    pub(super) fn card_lag(&self) -> Option<Lag> {
        self.live.lag.or(self.sighting.lag)
    }

    pub(super) fn look_at(&mut self, other: Option<&Mlx5>) {
        self.sighting = other.map_or_else(Sighting::default, |other| Sighting {
            running: other.hca.is_running() && other.can_aggregate(),
            lag: other.live.lag,
        });
    }

    /// As Linux's `mlx5_lag_is_supported`.
    fn can_aggregate(&self) -> bool {
        self.caps.has(general::vport_group_manager)
            && self.caps.has(general::lag_master)
            && self.caps.general(general::num_lag_ports) >= PORTS
    }

    fn check_lag_master(&self) -> Outcome {
        ensure!(
            self.can_aggregate(),
            BadOpcode,
            "this function lacks vport_group_manager, lag_master or two num_lag_ports"
        );
        ensure!(
            self.options.function == 0,
            BadOpcode,
            "LAG commands go to the card's first function"
        );
        Ok(())
    }

    fn own_lag(&mut self) -> Outcome<&mut Lag> {
        self.check_lag_master()?;
        self.live.lag.as_mut().ok_or_else(|| {
            let status = super::command::Status::BadSystemState;
            super::command::violation(status, "there is no LAG".to_owned())
        })
    }

    /// The second function may not be torn down under the first one's LAG.
    pub(super) fn check_unbonded(&self) -> Outcome {
        ensure!(
            self.sighting.lag.is_none(),
            ResourceBusy,
            "the function is still in the LAG of the card's first"
        );
        Ok(())
    }

    pub(super) fn create_lag(&mut self, call: &mut Call) -> Outcome {
        self.check_lag_master()?;
        ensure!(
            self.live.lag.is_none(),
            BadSystemState,
            "the card already has a LAG"
        );
        ensure!(
            self.sighting.running,
            BadSystemState,
            "the card has no second function that runs and can join a LAG"
        );
        self.live.lag = Some(Lag {
            remap: read_remap(&call.input[create_lag_in::ctx..])?,
            merged: false,
        });
        self.lag_commands.created += 1;
        Ok(())
    }

    pub(super) fn modify_lag(&mut self, call: &mut Call) -> Outcome {
        let lag = self.own_lag()?;
        let selected = modify_lag_in::field_select.get(call.input);
        if selected != SELECT_REMAP {
            return Err(not_modelled(format!("fields {selected:#x}")));
        }
        lag.remap = read_remap(&call.input[modify_lag_in::ctx..])?;
        self.lag_commands.remapped += 1;
        Ok(())
    }

    pub(super) fn query_lag(&mut self, call: &mut Call) -> Outcome {
        self.check_lag_master()?;
        if let Some(Lag { remap, .. }) = self.live.lag {
            let reply = &mut call.output[create_lag_in::ctx..];
            lagc::lag_state.set(reply, 1);
            lagc::tx_remap_affinity_1.set(reply, remap[0]);
            lagc::tx_remap_affinity_2.set(reply, remap[1]);
        }
        Ok(())
    }

    pub(super) fn destroy_lag(&mut self, _: &mut Call) -> Outcome {
        ensure!(
            !self.own_lag()?.merged,
            ResourceBusy,
            "DESTROY_VPORT_LAG comes first"
        );
        self.live.lag = None;
        Ok(())
    }

    pub(super) fn create_vport_lag(&mut self, _: &mut Call) -> Outcome {
        let lag = self.own_lag()?;
        ensure!(!lag.merged, BadSystemState, "there already is a vport LAG");
        lag.merged = true;
        Ok(())
    }

    pub(super) fn destroy_vport_lag(&mut self, _: &mut Call) -> Outcome {
        let has_demux = self.live.demux.is_some();
        let lag = self.own_lag()?;
        ensure!(lag.merged, BadSystemState, "there is no vport LAG");
        ensure!(!has_demux, ResourceBusy, "its demux table is still alive");
        lag.merged = false;
        Ok(())
    }
}

/// Commands that took effect in this step, on their way to the model's counters.
#[derive(Default)]
pub struct Tally {
    created: u64,
    remapped: u64,
}

impl Tally {
    pub fn move_to(&mut self, counters: &mut crate::Counters) {
        counters.lags_created += std::mem::take(&mut self.created);
        counters.lag_remaps += std::mem::take(&mut self.remapped);
    }
}
