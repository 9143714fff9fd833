//! Bringing a function up and taking it down, in Linux's order.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use super::events::EventQueue;
use super::queue::CommandQueue;
use super::session::{Exposed, Session};
use super::{health, registers};
use crate::bus::Function;
use crate::error::{Error, Feature, Result};
use crate::layout::{Layout, Value};
use crate::mem::Domain;
use crate::mlx5::backend::{Command, HcaCaps};
use crate::mlx5::layout::caps::*;
use crate::mlx5::layout::interface::{COMMAND_INTERFACE_REVISION, Header, InitSegment, Timeout};
use crate::mlx5::layout::port::{
    AccessRegisterIn, Dtor, HostEndianness, REGISTER_READ, REGISTER_WRITE,
};
use crate::mlx5::layout::setup::*;
use crate::mlx5::layout::{PAGE, opcode};

const BOOT_TIMEOUT: Duration = Duration::from_secs(120);
/// These three hold unless firmware asks for more.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const QUEUE_TIMEOUT: Duration = Duration::from_secs(2);
const RECLAIM_TIMEOUT: Duration = Duration::from_secs(5);

/// How far the function has come, and so what teardown has to undo.
#[derive(Default)]
pub(super) struct Stage {
    enabled: bool,
    initialised: bool,
    pub uar: Option<u32>,
}

impl GeneralCaps {
    /// Where a UAR lies in the BAR.
    pub(in crate::mlx5) fn uar_offset(&self, uar: u32) -> u64 {
        let shift = if self.uar_4k { 0 } else { self.log_uar_page_sz };
        (u64::from(uar) * PAGE as u64) << shift.min(16)
    }
}

fn wait_for_firmware(
    function: &Arc<dyn Function>,
    step: &'static str,
    limit: Duration,
) -> Result<()> {
    let read = |field| registers::read(&**function, field);
    let ready = || Ok((read(InitSegment::initializing) == 0).then_some(()));
    // A function reads as all ones for a while after a reset, so that counts only at the deadline.
    function.wait(step, limit, ready).map_err(|timeout| {
        if read(InitSegment::fw_version) != u32::MAX {
            return timeout;
        }
        Error::Dead {
            device: function.name().into(),
            reason: health::ABSENT.into(),
        }
    })
}

impl Session {
    /// Resets the function and gives it a command queue.
    pub fn connect(function: Arc<dyn Function>, domain: Domain) -> Result<Session> {
        if !function.reset()? {
            return Err(function.unsupported(
                Feature::Device,
                "VFIO cannot reset it, so queues of its last user could still write to memory; \
                 `reset_method` in its sysfs folder should list flr",
            ));
        }
        function.enable()?;
        wait_for_firmware(&function, "firmware start-up", BOOT_TIMEOUT)?;
        let revision = registers::read(&*function, InitSegment::cmd_interface_rev);
        if revision != u32::from(COMMAND_INTERFACE_REVISION) {
            return Err(function.unsupported(
                Feature::Device,
                format!(
                    "firmware speaks command interface {revision}, not {COMMAND_INTERFACE_REVISION}"
                ),
            ));
        }
        if registers::read(&*function, InitSegment::embedded_cpu) != 0 {
            return Err(function.unsupported(
                Feature::Device,
                "a BlueField is supported only from its host",
            ));
        }
        let exposed = Exposed {
            queue: CommandQueue::new(&*function, &domain)?,
            events: EventQueue::new(&domain)?,
            pages: Default::default(),
            abandoned: Vec::new(),
        };
        exposed.queue.announce(&*function);
        Ok(Session {
            function,
            domain,
            exposed: Some(exposed),
            stage: Stage::default(),
            command_timeout: COMMAND_TIMEOUT,
            reclaim_timeout: RECLAIM_TIMEOUT,
            function_id: 0,
            death: None,
            unconfirmed: None,
            heartbeat: Default::default(),
            pending_events: Default::default(),
        })
    }

    pub fn bring_up(&mut self) -> Result<HcaCaps> {
        let read = |field| registers::read(&*self.function, field);
        let asked = |field| Timeout::duration(read(field));
        let queue_timeout = asked(InitSegment::cmd_q_init_to);
        if !queue_timeout.is_zero() {
            self.command_timeout = asked(InitSegment::cmd_exec_to).max(COMMAND_TIMEOUT);
        }
        let limit = queue_timeout.max(QUEUE_TIMEOUT);
        wait_for_firmware(&self.function, "command queue set-up", limit)?;
        let (major, minor) = (
            read(InitSegment::fw_rev_major),
            read(InitSegment::fw_rev_minor),
        );
        let version = format!("{major}.{minor}.{}", read(InitSegment::fw_rev_subminor));
        log_info!("{}: firmware {version}", self.function.name());

        self.run(&Command::bare(opcode::ENABLE_HCA))?;
        self.stage.enabled = true;
        self.choose_interface_step()?;
        self.give_start_pages(BOOT_PAGES)?;
        if !queue_timeout.is_zero() {
            self.ask_for_further_deadlines()?;
        }
        let general = self.configure()?;
        self.give_start_pages(INIT_PAGES)?;
        self.run(&init_hca(&general))?;
        self.stage.initialised = true;

        let general = GeneralCaps::decode(&self.capabilities(QUERY_GENERAL)?);
        if general.driver_version {
            self.tell_version()?;
        }
        let (ethernet, flow_table) = self.ethernet_capabilities(&general)?;
        let general_2 = match general.hca_cap_2 {
            true => GeneralCaps2::decode(&self.capabilities(QUERY_GENERAL_2)?),
            false => GeneralCaps2::ZERO,
        };
        let roce = match general.roce {
            true => RoceCaps::decode(&self.capabilities(QUERY_ROCE)?),
            false => RoceCaps {
                qp_ts_format: general.sq_ts_format,
                ..RoceCaps::ZERO
            },
        };
        let uar = self
            .query::<Number>(&Command::bare(opcode::ALLOC_UAR))?
            .number;
        self.stage.uar = Some(uar);
        let create = self.alive()?.events.create_command(uar, &general);
        let eqn = self.query::<SmallNumber>(&create)?.number;
        self.alive()?.events.created = Some((eqn, general.uar_offset(uar)));
        Ok(HcaCaps {
            version,
            general,
            general_2,
            ethernet,
            flow_table,
            roce,
        })
    }

    /// Ethernet objects exist from step 1 of the interface (ISSI) on.
    fn choose_interface_step(&mut self) -> Result<()> {
        let steps: QueryIssiOut = self.query(&Command::bare(opcode::QUERY_ISSI))?;
        if !steps.supports(1) {
            return Err(self
                .function
                .unsupported(Feature::Device, "firmware is too old; update it"));
        }
        self.run(&Command::new(
            opcode::SET_ISSI,
            &SetIssiIn { current_issi: 1 },
        ))
    }

    fn give_start_pages(&mut self, phase: u16) -> Result<()> {
        let wanted: QueryPagesOut =
            self.query(&Command::bare(opcode::QUERY_PAGES).modifier(phase))?;
        self.function_id = wanted.function_id;
        match wanted.num_pages {
            count @ 1.. => self.give_pages(wanted.function_id, count as usize),
            _ => Ok(()),
        }
    }

    /// Firmware has this register if it names deadlines in the BAR.
    fn ask_for_further_deadlines(&mut self) -> Result<()> {
        let command = Command::register(REGISTER_READ, &Dtor::ZERO);
        let reply = self.execute(&command, command.bytes.len())?;
        let asked = Dtor::decode(&reply[AccessRegisterIn::SIZE..]);
        let granted = |asked, least| Timeout::duration(asked).max(least);
        self.reclaim_timeout = granted(asked.reclaim_pages_to, RECLAIM_TIMEOUT);
        self.heartbeat.interval = granted(asked.health_poll_to, health::POLL_INTERVAL);
        Ok(())
    }

    /// Linux carries on if firmware refuses.
    fn tell_version(&mut self) -> Result<()> {
        const TEXT: &str = concat!("Linux,mlx-pmd,", env!("CARGO_PKG_VERSION"));
        let mut input = SetDriverVersionIn::ZERO;
        input.driver_version[..TEXT.len()].copy_from_slice(TEXT.as_bytes());
        match self.run(&Command::new(opcode::SET_DRIVER_VERSION, &input)) {
            Err(error @ Error::Command { .. }) => log_warn!("{error}"),
            other => other?,
        }
        Ok(())
    }

    pub fn capabilities(&mut self, page: u16) -> Result<Vec<u8>> {
        let command = Command::bare(opcode::QUERY_HCA_CAP).modifier(page);
        let mut reply = self.execute(&command, Header::SIZE + PAGE_BYTES)?;
        Ok(reply.split_off(Header::SIZE))
    }

    /// Sets the general capabilities, starting from the current ones.
    fn configure(&mut self) -> Result<GeneralCaps> {
        let mut page = self.capabilities(QUERY_GENERAL)?;
        let general = GeneralCaps::decode(&page);
        if general.port_type != PORT_TYPE_ETHERNET {
            return Err(self.function.unsupported(
                Feature::Ethernet,
                "the port is in InfiniBand mode; switch it to Ethernet with \
                 `mstconfig -d ADDRESS set LINK_TYPE_P1=ETH` (P2 for the second port) and reboot",
            ));
        }
        if general.vport_group_manager {
            let command = Command::register(REGISTER_WRITE, &HostEndianness::ZERO);
            self.execute(&command, command.bytes.len())?;
        }
        // No mailbox signatures, and whatever the host has, lines of 64 bytes and UARs of 4 KiB.
        GeneralSettings::ZERO.encode(&mut page);
        page[GeneralSettings::SIZE..].fill(0);
        self.run(
            &Command::bare(opcode::SET_HCA_CAP)
                .modifier(SET_GENERAL)
                .append(&page),
        )?;
        Ok(general)
    }

    fn ethernet_capabilities(
        &mut self,
        general: &GeneralCaps,
    ) -> Result<(EthernetCaps, FlowTableProperties)> {
        let missing = if !general.eth_net_offloads {
            "eth_net_offloads"
        } else if !general.nic_flow_table {
            "nic_flow_table"
        } else {
            let tables = FlowTableCaps::decode(&self.capabilities(QUERY_FLOW_TABLE)?).receive;
            if tables.ft_support {
                return Ok((
                    EthernetCaps::decode(&self.capabilities(QUERY_ETHERNET)?),
                    tables,
                ));
            }
            "ft_support"
        };
        let what = format!("the function cannot carry Ethernet: it lacks the capability {missing}");
        Err(self.function.unsupported(Feature::Ethernet, what))
    }

    fn tear_down(&mut self) -> Result<()> {
        self.alive()?;
        if let Some(cause) = &self.unconfirmed {
            let what = format!("not every object could be destroyed: {cause}");
            return Err(self.function.protocol_error(what));
        }
        if let Some((number, _)) = self.alive()?.events.created {
            self.alive()?.events.closing = true;
            self.run(&Command::new(opcode::DESTROY_EQ, &SmallNumber { number }))?;
            self.alive()?.events.created = None;
        }
        if let Some(number) = self.stage.uar {
            self.run(&Command::new(opcode::DEALLOC_UAR, &Number { number }))?;
        }
        if self.stage.initialised {
            self.run(&Command::bare(opcode::TEARDOWN_HCA))?;
        }
        let function = self.function.clone();
        while let held @ 1.. = self.alive()?.pages.given() {
            function.wait(
                "the return of firmware's pages",
                self.reclaim_timeout,
                || Ok((self.take_pages(self.function_id, held)? > 0).then_some(())),
            )?;
        }
        if self.stage.enabled {
            self.run(&Command::bare(opcode::DISABLE_HCA))?;
        }
        Ok(())
    }

    /// Takes the function down in order if it cooperates, and by force if not. Memory is freed
    /// only once the function can no longer reach it.
    pub fn shut_down(&mut self) -> Result<()> {
        if self.exposed.is_none() {
            return Ok(());
        }
        let orderly = self.tear_down();
        let stopped = self.function.stop_dma();
        let reset = orderly.is_err() && self.function.reset().unwrap_or(false);
        let exposed = self.exposed.take();
        if !(stopped || reset) {
            log_error!(
                "{}: cannot stop its DMA; leaking its memory",
                self.function.name()
            );
            std::mem::forget(exposed);
        }
        orderly
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            log_warn!("closed by force: {error}");
        }
    }
}

/// The owner id tells firmware which functions belong to one driver, so all of a process share it.
fn init_hca(general: &GeneralCaps) -> Command {
    static OWNER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let sw_owner_id = std::array::from_fn(|i| match general.sw_owner_id {
        true => OWNER.hash_one(i) as u8,
        false => 0,
    });
    Command::new(opcode::INIT_HCA, &InitHcaIn { sw_owner_id })
}

#[cfg(test)]
mod tests {
    use mlx_pmd_model::{Model, Profile};

    use super::*;

    #[test]
    fn every_function_of_a_process_has_the_same_owner() {
        let mut general = GeneralCaps::ZERO;
        let nameless = init_hca(&general).bytes;
        general.sw_owner_id = true;
        assert_ne!(init_hca(&general).bytes, nameless);
        assert_eq!(init_hca(&general).bytes, init_hca(&general).bytes);
    }

    #[test]
    fn firmware_that_asks_for_longer_deadlines_gets_them() {
        for (profile, expected) in [(Profile::Cx5, [2000, 5000]), (Profile::Cx7, [2100, 6000])] {
            let model = Model::builder(profile).build();
            let device = Domain::default().attach_model(&model).unwrap();
            let function = (device.attached.open)().unwrap();
            let mut session = Session::connect(function, device.domain).unwrap();
            session.bring_up().unwrap();
            let deadlines = [session.heartbeat.interval, session.reclaim_timeout];
            assert_eq!(deadlines, expected.map(Duration::from_millis));
        }
    }
}
