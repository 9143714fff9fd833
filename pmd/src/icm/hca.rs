//! An open card: its command register, the memory that firmware holds, and how to undo it all.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::hcr::{Command, CommandRegister, Dialect};
use super::layout::*;
use super::reset::reset;
use super::table::{Icm, TableSpec, map_commands};
use crate::bus::Function;
use crate::error::{Error, Feature, Holder, Result};
use crate::ether::CardOptions;
use crate::layout::{Layout, Opcode, Value};
use crate::mem::{Dma, Domain};
use crate::object::{CommandInterface, Dependency, LeakedObjects};
use crate::sync::lock;

pub(crate) type Object = crate::object::Object<Hca>;

/// Firmware that asks for more than 4 GiB is refused rather than served.
const MAX_AREA_PAGES: u64 = 1 << 20;
/// In the header type of configuration space.
const MULTI_FUNCTION: (usize, u8) = (0x0e, 0x80);

enum Undo {
    Command(Command),
    Tables,
}

struct State {
    hcr: CommandRegister,
    /// `None` once the card has been shut down.
    icm: Option<Icm>,
    /// Other memory that the card may reach until its DMA is cut.
    exposed: Vec<Dependency>,
    undo: Vec<Undo>,
    /// The first destruction that the card did not confirm. From then on no table is given back.
    unconfirmed: Option<String>,
    cut_off: bool,
}

pub(crate) struct Hca {
    pub function: Arc<dyn Function>,
    pub domain: Domain,
    dialect: Dialect,
    state: Mutex<State>,
    leaked_objects: Arc<LeakedObjects>,
}

/// A table in ICM whose first entries, which are firmware's, are mapped.
#[derive(Clone, Copy)]
pub(crate) struct TableId(pub TableSpec);

/// Keeps some entries of a table mapped.
pub(crate) struct Lease {
    hca: Arc<Hca>,
    table: TableSpec,
    entries: Range<usize>,
}

/// A card with one function can be owned only by a user of that function who has gone.
fn claim(function: &dyn Function) -> Result<()> {
    let mut header = [0];
    function.config_read(MULTI_FUNCTION.0, &mut header)?;
    if function.read(CONTROL_BAR, OWNERSHIP) != 0 && header[0] & MULTI_FUNCTION.1 != 0 {
        return Err(Error::InUse {
            holder: Holder::OtherFunction,
            device: function.name().into(),
            reason: "another function of the card owns it".into(),
        });
    }
    Ok(())
}

impl Hca {
    /// Resets the card.
    pub fn open(
        function: Arc<dyn Function>,
        domain: Domain,
        dialect: Dialect,
        options: &CardOptions,
    ) -> Result<Arc<Hca>> {
        let hcr = CommandRegister::new(&function, &domain, dialect)?;
        function.enable_bars()?;
        if dialect == Dialect::ConnectX {
            claim(&*function)?;
        }
        reset(&*function, dialect == Dialect::ConnectX)?;
        function.enable()?;
        let state = State {
            exposed: vec![Box::new(hcr.memory())],
            hcr,
            icm: Some(Icm::new(options.idle_table_mib.saturating_mul(1 << 20))),
            undo: Vec::new(),
            unconfirmed: None,
            cut_off: false,
        };
        Ok(Arc::new(Hca {
            function,
            domain,
            dialect,
            state: Mutex::new(state),
            leaked_objects: Arc::default(),
        }))
    }

    fn state(&self) -> Result<MutexGuard<'_, State>> {
        self.domain.check_process().map(|()| lock(&self.state))
    }

    /// Ends any pending command by a reset, as Linux's mlx4 does, and fails all further ones.
    /// Returns whether the card can do no more DMA.
    pub fn cut_off(&self, reason: String) -> bool {
        self.state().is_ok_and(|mut state| {
            state.hcr.kill(reason);
            state.cut_off = state.cut_off || self.reset_by_force() || self.function.stop_dma();
            state.cut_off
        })
    }

    /// Whether it worked. A card that does not answer cannot reset itself, but the host may reset
    /// its bus.
    fn reset_by_force(&self) -> bool {
        let connectx = self.dialect == Dialect::ConnectX;
        reset(&*self.function, connectx).is_ok() || self.function.reset().unwrap_or(false)
    }

    /// Runs a command whose output is a number.
    pub fn query_immediate(&self, command: &Command) -> Result<u64> {
        self.state()?.hcr.execute(command, &mut [])
    }

    /// Runs a command whose output comes in a mailbox.
    pub fn query_bytes(&self, command: &Command, len: usize) -> Result<Vec<u8>> {
        let mut reply = vec![0; len];
        self.state()?
            .hcr
            .execute(command, &mut reply)
            .map(|_| reply)
    }

    pub fn query<Reply: Layout>(&self, command: &Command) -> Result<Reply> {
        Ok(Reply::decode(&self.query_bytes(command, Reply::SIZE)?))
    }

    /// Has `command` run at the end, before what was noted earlier.
    pub fn undo_by(&self, command: Command) {
        lock(&self.state).undo.push(Undo::Command(command));
    }

    /// Says where firmware reports its death: a BAR, an offset and a number of words.
    pub fn watch(&self, bar: u8, offset: u64, words: u32) {
        let inside = offset.saturating_add(4 * u64::from(words)) <= self.function.bar_size(bar);
        lock(&self.state).hcr.error_buffer = inside.then_some((bar, offset, words));
    }

    pub fn check_health(&self) -> Result<()> {
        self.state()?.hcr.check_health()
    }

    /// The card's limits, and the whole reply for the fields that only one family has.
    pub fn limits(&self) -> Result<(Limits, Vec<u8>)> {
        let reply = self.query_bytes(&Command::new(QUERY_DEV_CAP), Limits::SIZE)?;
        let limits = Limits::decode(&reply);
        if u32::from(limits.min_page_size) > PAGE.ilog2() {
            return Err(self
                .function
                .unsupported(Feature::Device, "it cannot use pages of 4 KiB"));
        }
        Ok((limits, reply))
    }

    /// Gives firmware pages for good.
    fn give_area(&self, map: Opcode, unmap: Opcode, pages: u64) -> Result<()> {
        if pages > MAX_AREA_PAGES {
            return Err((self.function).protocol_error(format!("firmware asks for {pages} pages")));
        }
        // Linux gives no larger pieces, so whole ones keep the list short.
        let len = pages as usize * PAGE;
        let memory = Dma::new(&self.domain, len.max(1))?;
        let whole = len - len % (64 * PAGE);
        let mut commands = map_commands(map, memory.iova(), whole, None);
        commands.extend(map_commands(map, memory.iova() + whole, len - whole, None));
        lock(&self.state).exposed.push(Box::new(memory));
        for (nth, command) in commands.iter().enumerate() {
            self.run(command)?;
            if nth == 0 {
                self.undo_by(Command::new(unmap));
            }
        }
        Ok(())
    }

    /// Gives firmware the memory that it runs in, and starts it.
    pub fn run_firmware(&self, firmware: &Firmware) -> Result<()> {
        self.give_area(MAP_FA, UNMAP_FA, firmware.pages.into())?;
        self.run(&Command::new(RUN_FW))
    }

    /// Checks that tables of `size` bytes in all fit, and gives firmware the memory to track them.
    pub fn open_icm(&self, size: u64, limits: &Limits) -> Result<()> {
        self.check_room(size, limits.max_icm_size)?;
        let pages = self.query_immediate(&Command::new(SET_ICM_SIZE).immediate(size))?;
        self.give_area(MAP_ICM_AUX, UNMAP_ICM_AUX, pages)?;
        lock(&self.state).undo.push(Undo::Tables);
        Ok(())
    }

    pub fn check_room(&self, size: u64, room: u64) -> Result<()> {
        if size > room {
            return Err(self.function.unsupported(
                Feature::Device,
                format!("its tables need {size} bytes, but it has room for {room}"),
            ));
        }
        Ok(())
    }

    fn acquire(&self, table: &TableSpec, entries: &Range<usize>) -> Result<()> {
        if table.entry == 0 || entries.end > table.count {
            return Err((self.function).protocol_error("firmware's limits do not fit its tables"));
        }
        let State { hcr, icm, .. } = &mut *self.state()?;
        let icm = icm.as_mut().expect("a card that is in use is open");
        let acquired = icm.acquire(hcr, &self.domain, table, entries);
        if acquired.is_err()
            && let Err(error) = icm.trim(hcr)
        {
            log_warn!("{error}");
        }
        acquired
    }

    /// Maps a table's first `reserved` entries until the card closes.
    pub fn add_table(&self, table: TableSpec, reserved: usize) -> Result<TableId> {
        self.acquire(&table, &(0..reserved))
            .map(|()| TableId(table))
    }

    pub fn lease(
        self: &Arc<Self>,
        TableId(table): TableId,
        entries: Range<usize>,
    ) -> Result<Lease> {
        self.acquire(&table, &entries)?;
        Ok(Lease {
            hca: self.clone(),
            table,
            entries,
        })
    }

    /// Gives access to the mapped tables, and holds back commands meanwhile.
    pub(super) fn with_icm<T>(&self, work: impl FnOnce(&Icm) -> T) -> T {
        work(
            lock(&self.state)
                .icm
                .as_ref()
                .expect("a card that is in use is open"),
        )
    }

    /// Takes the card down in order if it cooperates, and by force if not. Memory is freed only
    /// once the card can no longer reach it.
    pub fn shut_down(&self) -> Result<()> {
        let state = &mut *self.state()?;
        let Some(mut icm) = state.icm.take() else {
            return Ok(());
        };
        let orderly = match &state.unconfirmed {
            Some(cause) => Err((self.function)
                .protocol_error(format!("not every object could be destroyed: {cause}"))),
            // The very first command may still hang.
            None if state.undo.is_empty() => state.hcr.check_health(),
            None => state.undo.iter().rev().try_for_each(|step| match step {
                Undo::Command(command) => state.hcr.run(command),
                Undo::Tables => icm.unmap_all(&mut state.hcr),
            }),
        };
        state.hcr.kill("it was closed".into());
        let was_reset = orderly.is_err() && self.reset_by_force();
        if self.dialect == Dialect::ConnectX {
            self.function.write(CONTROL_BAR, OWNERSHIP, 0);
            // As Linux does.
            self.function.pause(Duration::from_secs(1));
        }
        let memory = (icm, std::mem::take(&mut state.exposed));
        if !(self.function.stop_dma() || was_reset) {
            log_error!(
                "{}: cannot stop its DMA; leaking its memory",
                self.function.name()
            );
            std::mem::forget(memory);
        }
        orderly
    }
}

impl CommandInterface for Hca {
    type Command = Command;

    fn run(&self, command: &Command) -> Result<()> {
        self.state()?.hcr.run(command)
    }

    fn leaked_objects(&self) -> &Arc<LeakedObjects> {
        &self.leaked_objects
    }

    fn free_when_dma_stops(&self, memory: Vec<Dependency>, cause: &Error) {
        let Ok(mut state) = self.state() else {
            return std::mem::forget(memory);
        };
        state.unconfirmed.get_or_insert_with(|| cause.to_string());
        match state.icm {
            Some(_) => state.exposed.extend(memory),
            None => std::mem::forget(memory),
        }
    }
}

impl Drop for Hca {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            log_warn!("closed by force: {error}");
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Ok(mut state) = self.hca.state() else {
            return;
        };
        let state = &mut *state;
        if let (Some(icm), None) = (&mut state.icm, &state.unconfirmed) {
            icm.release(&self.table, &self.entries);
            if let Err(error) = icm.trim(&mut state.hcr) {
                log_warn!("cannot give back a table's memory: {error}");
            }
        }
    }
}
