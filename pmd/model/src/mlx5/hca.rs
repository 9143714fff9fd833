//! Bring-up and teardown.

use super::command::{Call, Outcome, Status, ensure, violation};
use super::layout::{
    general, query_adapter_out, query_issi_out, set_driver_version_in, set_issi_in, teardown_hca_in,
};
use super::{Mlx5, caps};
use crate::pci;

/// The interface step that every current driver selects.
const ISSI: u32 = 1;
const IEEE_VENDOR: u32 = 0x0002c9;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Disabled,
    Enabled,
    Running,
    /// Waits for the driver to disable the interface.
    FastTeardown,
    TornDown,
}

/// When a command is allowed.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    Disabled,
    /// From ENABLE_HCA to DISABLE_HCA.
    Enabled,
    /// As `Enabled`, once firmware has its boot pages.
    Booted,
    /// As `Booted`, before INIT_HCA.
    Configuring,
    Running,
}

#[derive(Default)]
pub struct Hca {
    state: State,
    issi: u32,
}

impl Hca {
    pub fn is_enabled(&self) -> bool {
        self.state != State::Disabled
    }

    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    pub fn fast_teardown_prepared(&self) -> bool {
        self.state == State::FastTeardown
    }
}

impl Mlx5 {
    pub(super) fn check_stage(&self, stage: Stage) -> Outcome {
        let state = self.hca.state;
        let allowed = match stage {
            Stage::Disabled => state == State::Disabled,
            Stage::Enabled | Stage::Booted => state != State::Disabled,
            Stage::Configuring => state == State::Enabled,
            Stage::Running => state == State::Running,
        };
        ensure!(
            allowed,
            BadSystemState,
            "not allowed while the HCA is in state {state:?}"
        );
        let needs_pages = matches!(stage, Stage::Booted | Stage::Configuring);
        ensure!(
            !needs_pages || self.pages.booted(),
            BadSystemState,
            "firmware lacks its boot pages"
        );
        Ok(())
    }

    pub(super) fn enable_hca(&mut self, _: &mut Call) -> Outcome {
        self.hca.state = State::Enabled;
        // A virtual function's pages come from the driver of its physical function.
        if !self.options.vf {
            let card = caps::card(self.options.profile);
            self.pages.demand(card.boot_pages, card.init_pages);
        }
        Ok(())
    }

    pub(super) fn disable_hca(&mut self, _: &mut Call) -> Outcome {
        ensure!(
            matches!(self.hca.state, State::Enabled | State::TornDown),
            BadSystemState,
            "TEARDOWN_HCA comes first"
        );
        ensure!(
            self.pages.held() == 0,
            BadSystemState,
            "firmware still holds {} pages",
            self.pages.held()
        );
        self.hca = Hca::default();
        self.pages = Default::default();
        self.caps = caps::Caps::new(&self.options);
        Ok(())
    }

    pub(super) fn query_issi(&mut self, call: &mut Call) -> Outcome {
        query_issi_out::current_issi.set(call.output, self.hca.issi);
        query_issi_out::supported_issi_dw0.set(call.output, 1 << ISSI);
        Ok(())
    }

    pub(super) fn set_issi(&mut self, call: &mut Call) -> Outcome {
        let issi = set_issi_in::current_issi.get(call.input);
        ensure!(issi == ISSI, BadParameter, "ISSI {issi} is not supported");
        ensure!(
            self.hca.state == State::Enabled,
            BadSystemState,
            "not allowed after INIT_HCA"
        );
        self.hca.issi = issi;
        Ok(())
    }

    pub(super) fn query_adapter(&mut self, call: &mut Call) -> Outcome {
        query_adapter_out::ieee_vendor_id.set(call.output, IEEE_VENDOR);
        query_adapter_out::vsd_vendor_id.set(call.output, pci::VENDOR.into());
        let board = format!("MODEL_{}", self.options.profile);
        query_adapter_out::psid.bytes_mut(call.output)[..board.len()]
            .copy_from_slice(board.as_bytes());
        Ok(())
    }

    pub(super) fn init_hca(&mut self, _: &mut Call) -> Outcome {
        ensure!(
            self.hca.issi == ISSI,
            BadSystemState,
            "SET_ISSI comes first"
        );
        ensure!(
            self.pages.satisfied(),
            BadSystemState,
            "firmware lacks its init pages"
        );
        self.hca.state = State::Running;
        Ok(())
    }

    pub(super) fn set_driver_version(&mut self, call: &mut Call) -> Outcome {
        ensure!(
            self.caps.has(general::driver_version),
            BadOpcode,
            "this card does not ask for the version of its driver"
        );
        let text = set_driver_version_in::driver_version.bytes(call.input);
        let name = text.split(|&byte| byte == 0).next().unwrap_or_default();
        ensure!(
            name.len() < text.len() && name.split(|&byte| byte == b',').count() == 3,
            BadParameter,
            "the text is not a system, a driver and a version, ended by a zero"
        );
        Ok(())
    }

    pub(super) fn teardown_hca(&mut self, call: &mut Call) -> Outcome {
        match teardown_hca_in::profile.get(call.input) {
            0 => {
                self.check_unbonded()?;
                let left = self.live.names();
                ensure!(
                    left.is_empty(),
                    ResourceBusy,
                    "objects are still alive: {}",
                    left.join(", ")
                );
                self.hca.state = State::TornDown;
            }
            1 if self.caps.has(general::force_teardown) => {
                self.live = Default::default();
                self.hca.state = State::TornDown;
            }
            2 if self.caps.has(general::fast_teardown) => self.hca.state = State::FastTeardown,
            other => {
                return Err(violation(
                    Status::BadParameter,
                    format!("this card has no teardown profile {other}"),
                ));
            }
        }
        self.pages.withdraw_request();
        Ok(())
    }
}
