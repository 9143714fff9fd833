//! The life cycle of the host channel adapter (HCA), from ENABLE_HCA to DISABLE_HCA, and which
//! commands each stage allows.

use super::caps::Caps;
use super::command::{Command, CommandResult, Status, ensure, violation};
use super::layout::{
    general, query_adapter_out, query_issi_out, set_driver_version_in, set_issi_in, teardown_hca_in,
};
use super::pages::Pages;
use crate::options::Options;
use crate::pci;

/// The interface step sequence id (ISSI) that every current driver selects.
const ISSI: u32 = 1;
const IEEE_VENDOR: u32 = 0x0002c9;
/// The profiles of TEARDOWN_HCA.
const GRACEFUL_CLOSE: u32 = 0;
const FORCE_CLOSE: u32 = 1;
const PREPARE_FAST_TEARDOWN: u32 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Disabled,
    Enabled,
    Running,
    /// A fast teardown is prepared, and firmware waits for the driver to disable the interface.
    FastTeardown,
    TornDown,
}

/// The part of the life cycle in which a command is allowed.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    Disabled,
    /// From ENABLE_HCA to DISABLE_HCA.
    Enabled,
    /// Like `Enabled`, but only once firmware has its boot pages.
    Booted,
    /// Like `Booted`, but only before INIT_HCA.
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

    /// Fails a command unless the HCA is in the stage that the command needs.
    pub fn check_stage(&self, stage: Stage, pages: &Pages) -> CommandResult {
        let state = self.state;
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
            !needs_pages || pages.has_boot_pages(),
            BadSystemState,
            "firmware lacks its boot pages"
        );
        Ok(())
    }

    pub fn query_issi(&self, cmd: &mut Command) -> CommandResult {
        query_issi_out::current_issi.set(cmd.output, self.issi);
        query_issi_out::supported_issi_dw0.set(cmd.output, 1 << ISSI);
        Ok(())
    }

    pub fn set_issi(&mut self, cmd: &mut Command) -> CommandResult {
        let issi = set_issi_in::current_issi.get(cmd.input);
        ensure!(issi == ISSI, BadParameter, "ISSI {issi} is not supported");
        ensure!(
            self.state == State::Enabled,
            BadSystemState,
            "not allowed after INIT_HCA"
        );
        self.issi = issi;
        Ok(())
    }

    /// Executes INIT_HCA.
    pub fn init(&mut self, pages: &Pages) -> CommandResult {
        ensure!(self.issi == ISSI, BadSystemState, "SET_ISSI comes first");
        ensure!(
            pages.has_init_pages(),
            BadSystemState,
            "firmware lacks its init pages"
        );
        self.state = State::Running;
        Ok(())
    }

    /// Executes ENABLE_HCA.
    pub fn enable(&mut self, caps: &Caps, options: &Options, pages: &mut Pages) -> CommandResult {
        self.state = State::Enabled;
        // A virtual function's pages come from the driver of its physical function.
        if !options.vf {
            let card = caps.card;
            pages.set_needed(card.boot_pages, card.init_pages);
        }
        Ok(())
    }

    /// Executes TEARDOWN_HCA. A graceful teardown fails unless `check_released` passes. Returns
    /// whether the teardown was forced, in which case the caller must drop every object.
    pub fn teardown(
        &mut self,
        cmd: &mut Command,
        check_released: impl FnOnce() -> CommandResult,
        caps: &Caps,
        pages: &mut Pages,
    ) -> CommandResult<bool> {
        let profile = teardown_hca_in::profile.get(cmd.input);
        match profile {
            GRACEFUL_CLOSE => {
                check_released()?;
                self.state = State::TornDown;
            }
            FORCE_CLOSE if caps.has(general::force_teardown) => {
                self.state = State::TornDown;
            }
            PREPARE_FAST_TEARDOWN if caps.has(general::fast_teardown) => {
                self.state = State::FastTeardown
            }
            other => {
                return Err(violation(
                    Status::BadParameter,
                    format!("this card has no teardown profile {other}"),
                ));
            }
        }
        pages.withdraw_request();
        Ok(profile == FORCE_CLOSE)
    }

    /// Executes DISABLE_HCA, which also restores the capabilities.
    pub fn disable(
        &mut self,
        caps: &mut Caps,
        options: &Options,
        pages: &mut Pages,
    ) -> CommandResult {
        ensure!(
            matches!(self.state, State::Enabled | State::TornDown),
            BadSystemState,
            "TEARDOWN_HCA comes first"
        );
        ensure!(
            pages.held() == 0,
            BadSystemState,
            "firmware still holds {} pages",
            pages.held()
        );
        *self = Hca::default();
        *pages = Default::default();
        *caps = Caps::new(options);
        Ok(())
    }
}

pub fn query_adapter(cmd: &mut Command, options: &Options) -> CommandResult {
    query_adapter_out::ieee_vendor_id.set(cmd.output, IEEE_VENDOR);
    query_adapter_out::vsd_vendor_id.set(cmd.output, pci::VENDOR.into());
    let board = format!("MODEL_{}", options.profile);
    query_adapter_out::psid.bytes_mut(cmd.output)[..board.len()].copy_from_slice(board.as_bytes());
    Ok(())
}

pub fn set_driver_version(cmd: &mut Command, caps: &Caps) -> CommandResult {
    ensure!(
        caps.has(general::driver_version),
        BadOpcode,
        "this card does not ask for the version of its driver"
    );
    let text = set_driver_version_in::driver_version.bytes(cmd.input);
    let name = text.split(|&byte| byte == 0).next().unwrap_or_default();
    ensure!(
        name.len() < text.len() && name.split(|&byte| byte == b',').count() == 3,
        BadParameter,
        "the text is not a system, a driver and a version, ended by a zero"
    );
    Ok(())
}
