//! Running commands through the command register, by polling.

use std::sync::Arc;
use std::time::Duration;

use super::layout::{CONTROL_BAR, HCR, Hcr, PAGE, POLLED_TOKEN, UAR_BAR, status_name};
use crate::bus::{Function, barrier};
use crate::error::{Error, Feature, Result};
use crate::layout::{Layout, Opcode, Value};
use crate::mem::{Dma, Domain, Ring};
use crate::trace::Words;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const SMALLEST_BAR: u64 = 1 << 20;
const INBOX: u32 = 0;
const OUTBOX: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    InfiniHost,
    /// Adds a toggle to the command register, and a semaphore and an ownership word.
    ConnectX,
}

#[derive(Clone)]
pub(crate) struct Command {
    opcode: Opcode,
    modifier: u32,
    op_mod: u8,
    immediate: u64,
    pub mailbox: Option<Vec<u8>>,
}

impl Command {
    pub fn new(opcode: Opcode) -> Command {
        Command {
            opcode,
            modifier: 0,
            op_mod: 0,
            immediate: 0,
            mailbox: None,
        }
    }

    /// Usually the number of an object.
    pub fn modifier(self, modifier: u32) -> Command {
        Command { modifier, ..self }
    }

    pub fn op_mod(self, op_mod: u8) -> Command {
        Command { op_mod, ..self }
    }

    pub fn immediate(self, immediate: u64) -> Command {
        Command { immediate, ..self }
    }

    pub fn bytes(self, bytes: Vec<u8>) -> Command {
        let mailbox = Some(bytes);
        Command { mailbox, ..self }
    }

    /// Puts a structure at the start of the mailbox, on top of what is there.
    pub fn with<L: Layout>(mut self, input: &L) -> Command {
        let bytes = self.mailbox.get_or_insert_default();
        bytes.resize(bytes.len().max(L::SIZE), 0);
        input.encode(bytes);
        self
    }
}

pub(super) struct CommandRegister {
    function: Arc<dyn Function>,
    mailboxes: Ring<PAGE>,
    /// What the toggle reads as while no command is running, on a card that has one.
    toggle: Option<bool>,
    /// The BAR, offset and number of words of the buffer in which firmware reports its death.
    pub error_buffer: Option<(u8, u64, u32)>,
    /// Why the card takes no more commands.
    death: Option<String>,
}

impl CommandRegister {
    pub fn new(function: &Arc<dyn Function>, domain: &Domain, dialect: Dialect) -> Result<Self> {
        for bar in [CONTROL_BAR, UAR_BAR] {
            if function.bar_size(bar) < SMALLEST_BAR {
                return Err(function.unsupported(
                    Feature::Device,
                    format!(
                        "its BAR {bar} is missing or cannot be mapped; see `lspci -v` and dmesg"
                    ),
                ));
            }
        }
        Ok(CommandRegister {
            function: function.clone(),
            mailboxes: Ring::new(domain, 2)?,
            toggle: (dialect == Dialect::ConnectX).then_some(false),
            error_buffer: None,
            death: None,
        })
    }

    pub fn memory(&self) -> Arc<Dma> {
        self.mailboxes.memory()
    }

    pub fn kill(&mut self, reason: String) {
        self.death.get_or_insert(reason);
    }

    fn alive(&self) -> Result<()> {
        self.death.clone().map_or(Ok(()), |reason| {
            let device = self.function.name().into();
            Err(Error::Dead { device, reason })
        })
    }

    pub fn check_health(&mut self) -> Result<()> {
        self.alive()?;
        if let Some((bar, offset, words)) = self.error_buffer {
            let mut words =
                (0..words.into()).map(|nth: u64| self.function.read(bar, offset + 4 * nth));
            match words.find(|&word| word != 0) {
                Some(u32::MAX) => self.kill("it reads all ones, so it has left the bus".into()),
                Some(word) => self.kill(format!("firmware reports the fatal error {word:#x}")),
                None => {}
            }
        }
        self.alive()
    }

    fn word(&self, offset: usize) -> u32 {
        self.function.read(CONTROL_BAR, HCR + offset as u64)
    }

    /// Waits until the register is idle, and returns the last command's status.
    fn wait(&mut self, step: &'static str, limit: Duration) -> Result<u8> {
        let mut polls = 0u32;
        let outcome = self.function.clone().wait(step, limit, || {
            let word = self.word(Hcr::status.offset);
            let toggled = (self.toggle).is_none_or(|idle| idle == (Hcr::toggle.of(word) != 0));
            if Hcr::go.of(word) == 0 && toggled {
                return Ok(Some(Hcr::status.of(word) as u8));
            }
            polls += 1;
            if polls.is_multiple_of(16) {
                self.check_health()?;
            }
            Ok(None)
        });
        // Firmware may still use the mailboxes, so they are never written again.
        outcome.inspect_err(|_| self.kill(format!("{step} timed out")))
    }

    /// Runs a command. Its output is `reply.len()` bytes in a mailbox or, if that is none, the
    /// value returned.
    pub fn execute(&mut self, command: &Command, reply: &mut [u8]) -> Result<u64> {
        let Command {
            opcode,
            modifier,
            op_mod,
            immediate,
            ref mailbox,
        } = *command;
        let (function, name) = (self.function.clone(), opcode.name);
        let device = function.name();
        self.alive()?;
        self.wait("the previous command", IDLE_TIMEOUT)?;
        let bytes = mailbox.as_deref().unwrap_or_default();
        log_debug!(
            "{device}: {name} {modifier:#x}/{op_mod} {immediate:#x} {}",
            Words(bytes)
        );
        let address = |index| self.mailboxes.iova(index).0;
        if mailbox.is_some() {
            let inbox = self.mailboxes.at(INBOX);
            inbox.write(0, bytes);
            inbox.write(bytes.len(), &[0; PAGE][bytes.len()..]);
        }
        // As in Linux, what firmware leaves out of a reply reads as zero, not as an earlier reply.
        (self.mailboxes.at(OUTBOX)).write(0, &[0; PAGE][..reply.len()]);
        let register = Hcr {
            input: if mailbox.is_some() {
                address(INBOX)
            } else {
                immediate
            },
            modifier,
            output: if reply.is_empty() { 0 } else { address(OUTBOX) },
            token: POLLED_TOKEN,
            status: 0,
            go: true,
            toggle: self.toggle == Some(false),
            op_mod,
            opcode: opcode.code,
        };
        self.toggle = self.toggle.map(|toggle| !toggle);
        // The register takes nothing narrower than a word.
        let words: [u8; Hcr::SIZE] = register.to_array();
        for (offset, &word) in (HCR..).step_by(4).zip(words.as_chunks().0) {
            function.write(CONTROL_BAR, offset, u32::from_be_bytes(word));
        }

        let status = self.wait(name, COMMAND_TIMEOUT)?;
        barrier::from_device();
        self.mailboxes.at(OUTBOX).read(0, reply);
        let [high, low] = [0, 4].map(|half| u64::from(self.word(Hcr::output.offset + half)));
        let value = high << 32 | low;
        log_debug!(
            "{device}: {name} reply {status:#x} {value:#x} {}",
            Words(reply)
        );
        if status == 0 {
            return Ok(value);
        }
        Err(Error::Command {
            device: device.into(),
            command: name,
            status,
            status_name: status_name(status),
            syndrome: 0,
        })
    }

    pub fn run(&mut self, command: &Command) -> Result<()> {
        self.execute(command, &mut []).map(drop)
    }
}
