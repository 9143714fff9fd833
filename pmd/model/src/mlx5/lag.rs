//! Firmware link aggregation (LAG) between the two functions of a card.
//!
//! | After | Sent frames leave by | Frames from port 2 go to |
//! |---|---|---|
//! | Nothing | The function's own port | The second function's root table |
//! | CREATE_LAG | The port that their TIS names, remapped | The same |
//! | CREATE_VPORT_LAG | The same | The first function's root table |
//! | A demux table | The same | The same, but from that table back to the second's root |
//!
//! This follows the message of Linux's commit 84df61ebc69b, "Add HW interfaces used by LAG". The
//! card never remaps by itself when a link fails: the driver has to watch the links. The frames are
//! moved in [`datapath::lag`](super::datapath::lag).

use super::caps::{Caps, LAG_PORTS};
use super::command::{Command, CommandResult, Status, ensure, not_modelled, violation};
use super::layout::{create_lag_in, lagc, modify_lag_in};
use crate::options::Options;
use crate::report::Counters;

const QUEUE_AFFINITY: u32 = 0;
/// The bit of MODIFY_LAG's `field_select` that changes the port remap.
const SELECT_REMAP: u32 = 1;

/// The card's LAG, which its first function holds.
#[derive(Clone, Copy)]
pub struct Lag {
    /// The port that each of the two TX affinities is remapped to. Affinities and ports count from
    /// 1.
    pub remap: [u32; 2],
    /// Whether CREATE_VPORT_LAG is in force.
    pub vport_lag: bool,
}

/// The state of the card's other function, as it was at the start of this function's step.
#[derive(Clone, Copy, Default)]
pub struct PeerState {
    pub running: bool,
    pub lag: Option<Lag>,
}

/// What one function holds and knows of its card's LAG.
#[derive(Default)]
pub struct LagState {
    /// The LAG that this function created. Only the first function of a card can have one.
    pub own: Option<Lag>,
    pub peer: PeerState,
    pub counts: LagCounts,
}

impl Lag {
    pub fn names(&self) -> impl Iterator<Item = String> {
        let vport_lag = self.vport_lag.then(|| "the vport LAG".to_owned());
        vport_lag.into_iter().chain(["the LAG".to_owned()])
    }
}

fn parse_remap(context: &[u8]) -> CommandResult<[u32; 2]> {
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
        remap.iter().all(|port| (1..=LAG_PORTS).contains(port)),
        BadParameter,
        "the remap is {remap:?}, and the ports are 1 and 2"
    );
    Ok(remap)
}

/// The LAG commands that took effect in this step, until they are added to the model's counters.
#[derive(Default)]
pub struct LagCounts {
    created: u64,
    remapped: u64,
}

impl LagCounts {
    pub fn move_to(&mut self, counters: &mut Counters) {
        counters.lags_created += std::mem::take(&mut self.created);
        counters.lag_remaps += std::mem::take(&mut self.remapped);
    }
}

fn check_lag_master(caps: &Caps, options: &Options) -> CommandResult {
    ensure!(
        caps.can_aggregate(),
        BadOpcode,
        "this function lacks vport_group_manager, lag_master or two num_lag_ports"
    );
    ensure!(
        options.function == 0,
        BadOpcode,
        "LAG commands go to the card's first function"
    );
    Ok(())
}

impl LagState {
    /// Returns the card's LAG, whichever function holds it.
    pub fn card_lag(&self) -> Option<Lag> {
        self.own.or(self.peer.lag)
    }

    /// Returns the LAG that this function holds, or fails the command.
    pub fn own_lag(&mut self, caps: &Caps, options: &Options) -> CommandResult<&mut Lag> {
        check_lag_master(caps, options)?;
        self.own.as_mut().ok_or_else(|| {
            let status = Status::BadSystemState;
            violation(status, "there is no LAG".to_owned())
        })
    }

    /// Fails a teardown of the second function while the first still holds a LAG.
    pub fn check_not_in_lag(&self) -> CommandResult {
        ensure!(
            self.peer.lag.is_none(),
            ResourceBusy,
            "the function is still in the LAG of the card's first"
        );
        Ok(())
    }

    /// Executes CREATE_LAG.
    pub fn create(&mut self, cmd: &mut Command, caps: &Caps, options: &Options) -> CommandResult {
        check_lag_master(caps, options)?;
        ensure!(
            self.own.is_none(),
            BadSystemState,
            "the card already has a LAG"
        );
        ensure!(
            self.peer.running,
            BadSystemState,
            "the card has no second function that runs and can join a LAG"
        );
        self.own = Some(Lag {
            remap: parse_remap(&cmd.input[create_lag_in::ctx..])?,
            vport_lag: false,
        });
        self.counts.created += 1;
        Ok(())
    }

    /// Executes MODIFY_LAG.
    pub fn modify(&mut self, cmd: &mut Command, caps: &Caps, options: &Options) -> CommandResult {
        let lag = self.own_lag(caps, options)?;
        let selected = modify_lag_in::field_select.get(cmd.input);
        if selected != SELECT_REMAP {
            return Err(not_modelled(format!("fields {selected:#x}")));
        }
        lag.remap = parse_remap(&cmd.input[modify_lag_in::ctx..])?;
        self.counts.remapped += 1;
        Ok(())
    }

    /// Executes QUERY_LAG.
    pub fn query(&self, cmd: &mut Command, caps: &Caps, options: &Options) -> CommandResult {
        check_lag_master(caps, options)?;
        if let Some(Lag { remap, .. }) = self.own {
            let reply = &mut cmd.output[create_lag_in::ctx..];
            lagc::lag_state.set(reply, 1);
            lagc::tx_remap_affinity_1.set(reply, remap[0]);
            lagc::tx_remap_affinity_2.set(reply, remap[1]);
        }
        Ok(())
    }

    /// Executes DESTROY_LAG.
    pub fn destroy(&mut self, caps: &Caps, options: &Options) -> CommandResult {
        ensure!(
            !self.own_lag(caps, options)?.vport_lag,
            ResourceBusy,
            "DESTROY_VPORT_LAG comes first"
        );
        self.own = None;
        Ok(())
    }

    pub fn create_vport_lag(&mut self, caps: &Caps, options: &Options) -> CommandResult {
        let lag = self.own_lag(caps, options)?;
        ensure!(
            !lag.vport_lag,
            BadSystemState,
            "there already is a vport LAG"
        );
        lag.vport_lag = true;
        Ok(())
    }

    pub fn destroy_vport_lag(
        &mut self,
        caps: &Caps,
        options: &Options,
        demux_table: Option<u32>,
    ) -> CommandResult {
        let has_demux = demux_table.is_some();
        let lag = self.own_lag(caps, options)?;
        ensure!(lag.vport_lag, BadSystemState, "there is no vport LAG");
        ensure!(!has_demux, ResourceBusy, "its demux table is still alive");
        lag.vport_lag = false;
        Ok(())
    }
}
