//! The registers of BAR 0 that both families have: the host command register (HCR), the reset
//! register and the catastrophic error buffer.

use std::ops::Range;

use super::command::{Command, CommandError, CommandResult, Status};
use crate::corruption::Statement;
use crate::device::Host;
use crate::fault::CommandFault;
use crate::layout::{be32, layout};
use crate::range::{overlap, range_at};

pub const BAR_SIZE: u64 = 1 << 20;
/// The offset of the catastrophic error buffer. The model chooses it, and QUERY_FW reports it.
pub const ERROR_BUFFER: u64 = 0x1_f020;
pub const ERROR_WORDS: u32 = 16;

const HCR: Range<u64> = 0x8_0680..0x8_0680 + hcr::SIZE as u64;
const RESET: u64 = 0xf_0010;
/// Linux's mthca reads the top byte as the kind of error, and 0 as "internal".
const INTERNAL_ERROR: u32 = 0x0000_0001;
/// The commands whose input parameter is a number instead of a mailbox address: MAP_EQ,
/// SET_MCAST_FLTR, QP_FLOW_STEERING_DETACH, UNMAP_ICM and SET_ICM_SIZE.
const IMMEDIATE: [u16; 5] = [0x12, 0x48, 0x66, 0xff9, 0xffd];
/// The index of the HCR word that has the go bit.
const LAST_WORD: usize = 6;

layout! {
    /// The host command register.
    hcr[0x1c] {
        in_param @ 0x00[63:0],
        in_mod @ 0x08[31:0],
        out_param @ 0x0c[63:0],
        token @ 0x14[31:16],
        status @ 0x18[31:24],
        go @ 0x18[23],
        event @ 0x18[22],
        toggle @ 0x18[21],
        op_mod @ 0x18[15:12],
        opcode @ 0x18[11:0],
    };
}

/// The contents of a command completion event.
#[derive(Clone, Copy, Debug)]
pub struct Completion {
    pub token: u16,
    pub status: u8,
    pub out_param: u64,
}

/// A command that firmware has read from the HCR.
pub struct PostedCommand {
    pub command: Command,
    /// The status with which an injected fault fails it. If this is set, the command must not run.
    pub injected: Option<u8>,
}

pub struct CommandRegisters {
    hcr: [u8; hcr::SIZE],
    /// Whether each command must flip the toggle bit, as on ConnectX-3.
    toggles: bool,
    /// One bit for each word that was written since the last command.
    written: u8,
    /// Whether the HCR holds a command that firmware has not read yet.
    posted: bool,
    hung: Vec<Command>,
}

impl CommandRegisters {
    pub fn new(toggles: bool) -> CommandRegisters {
        CommandRegisters {
            hcr: [0; hcr::SIZE],
            toggles,
            written: 0,
            posted: false,
            hung: Vec::new(),
        }
    }

    /// Handles a read of BAR 0. Returns false if the offset is not one of these registers.
    pub fn read(&self, host: &mut Host, offset: u64, data: &mut [u8]) -> bool {
        let access = range_at(offset, data.len() as u64);
        if overlap(&access, &HCR) {
            match word_index(&access) {
                Ok(word) => data.copy_from_slice(&self.hcr[4 * word..][..4]),
                Err(text) => host.report.violation(text),
            }
            return true;
        }
        if offset == ERROR_BUFFER && host.faults.dead_firmware {
            for (byte, value) in data.iter_mut().zip(INTERNAL_ERROR.to_be_bytes()) {
                *byte = value;
            }
        }
        overlap(&access, &range_at(ERROR_BUFFER, 4 * u64::from(ERROR_WORDS)))
    }

    /// Handles a write to BAR 0. Returns false if the offset is not one of these registers.
    pub fn write(&mut self, host: &mut Host, offset: u64, data: &[u8]) -> bool {
        let access = range_at(offset, data.len() as u64);
        let result = if overlap(&access, &HCR) {
            word_index(&access).and_then(|word| self.write_word(word, data))
        } else if offset != RESET {
            return false;
        } else if data.len() == 4 && be32(data, 0) == 1 {
            // This clears configuration space too, which is why Linux saves and restores it.
            host.reset = true;
            Ok(())
        } else {
            Err("the reset register takes a big-endian 32-bit 1")
        };
        if let Err(text) = result {
            host.report.violation(text);
        }
        true
    }

    fn write_word(&mut self, word: usize, data: &[u8]) -> Result<(), &'static str> {
        if hcr::go.is_set(&self.hcr) {
            return Err("the command register was written while its go bit was set");
        }
        let mut next = self.hcr;
        next[4 * word..][..4].copy_from_slice(data);
        self.written |= 1 << word;
        if word == LAST_WORD && hcr::go.is_set(&next) {
            if std::mem::take(&mut self.written) != (2 << LAST_WORD) - 1 {
                return Err("the go bit was set before the other six words were written");
            }
            let flipped = hcr::toggle.get(&next) != hcr::toggle.get(&self.hcr);
            if flipped != self.toggles {
                return Err(match self.toggles {
                    true => "a command did not flip the toggle bit",
                    false => "a command set the toggle bit, which this card lacks",
                });
            }
            self.posted = true;
        }
        self.hcr = next;
        Ok(())
    }

    /// Takes the next command. The caller must pass it to [`finish`](CommandRegisters::finish).
    pub fn take(&mut self, host: &mut Host) -> Option<PostedCommand> {
        if host.faults.dead_firmware {
            return None;
        }
        if host.faults.complete_hung && !self.hung.is_empty() {
            return Some(PostedCommand {
                command: self.hung.remove(0),
                injected: None,
            });
        }
        host.faults.complete_hung = false;
        if !std::mem::take(&mut self.posted) {
            return None;
        }
        let command = Command {
            opcode: hcr::opcode.get(&self.hcr) as u16,
            op_mod: hcr::op_mod.get(&self.hcr) as u8,
            in_param: hcr::in_param.get64(&self.hcr),
            in_mod: hcr::in_mod.get(&self.hcr),
            out_param: hcr::out_param.get64(&self.hcr),
            token: hcr::token.get(&self.hcr) as u16,
            event: hcr::event.is_set(&self.hcr),
        };
        host.report.counters.commands += 1;
        if command.event {
            hcr::go.set(&mut self.hcr, 0);
        }
        let injected = match host.faults.take_command_fault(command.opcode) {
            None => None,
            Some(CommandFault::Fail { status, .. }) => Some(status),
            Some(CommandFault::Hang) => {
                self.hung.push(command);
                return None;
            }
        };
        Some(PostedCommand { command, injected })
    }

    /// Completes a command, which messages call `name`. Returns the event to post, if the driver
    /// asked for one.
    ///
    /// `result` is `None` if an injected fault kept the command from running.
    pub fn finish(
        &mut self,
        host: &mut Host,
        posted_command: &PostedCommand,
        name: &str,
        result: Option<CommandResult<u64>>,
    ) -> Option<Completion> {
        let PostedCommand { command, injected } = posted_command;
        let (status, out_param) = match result {
            None => (injected.unwrap_or(Status::InternalError as u8), 0),
            Some(Ok(immediate)) => (0, immediate),
            Some(Err(failure)) => (report_error(host, name, failure) as u8, 0),
        };
        if command.out_param != 0 && !host.faults.corruption.is_unset() {
            corrupt_mailbox(host, command);
        }
        log::debug!("{}: {name} {command:x?}: {status:#x}", host.report.name);
        if command.event {
            return Some(Completion {
                token: command.token,
                status,
                out_param,
            });
        }
        hcr::out_param.set64(&mut self.hcr, out_param);
        hcr::status.set(&mut self.hcr, status.into());
        hcr::go.set(&mut self.hcr, 0);
        None
    }

    /// Whether an unfinished command has a mailbox in `range`.
    pub fn uses_address(&self, range: &Range<u64>) -> bool {
        let posted = (
            hcr::opcode.get(&self.hcr) as u16,
            hcr::in_param.get64(&self.hcr),
            hcr::out_param.get64(&self.hcr),
        );
        let hung = (self.hung.iter()).map(|hung| (hung.opcode, hung.in_param, hung.out_param));
        let names = |address: u64| address != 0 && range.contains(&address);
        (hung.chain(self.posted.then_some(posted))).any(|(opcode, input, output)| {
            names(output) || names(input) && !IMMEDIATE.contains(&opcode)
        })
    }
}

/// Passes a command's output mailbox through the corruption hook.
fn corrupt_mailbox(host: &mut Host, command: &Command) {
    let (opcode, subject) = (command.opcode, command.op_mod.into());
    let mut mailbox = [0; 4096];
    if host.dma.read(command.out_param, &mut mailbox).is_ok() {
        (host.faults.corruption).apply(Statement::Reply { opcode, subject }, &mut mailbox);
        // If the mailbox is not writable, the command has already failed for that reason.
        let _ = host.dma.write(command.out_param, &mailbox);
    }
}

fn word_index(access: &Range<u64>) -> Result<usize, &'static str> {
    match access.end - access.start == 4 && access.start.is_multiple_of(4) {
        true => Ok((access.start - HCR.start) as usize / 4),
        false => Err("the command register takes only aligned 32-bit accesses"),
    }
}

/// Records a failed command as a violation or as not modelled, and returns its status.
fn report_error(host: &mut Host, name: &str, failure: CommandError) -> Status {
    match failure {
        CommandError::Refused(status) => status,
        CommandError::Violation(status, text) => {
            let hint = match host.bus_master {
                true => "",
                false => " (bus mastering is off; a reset clears it)",
            };
            host.report.violation(format_args!("{name}: {text}{hint}"));
            status
        }
        CommandError::NotModelled(text) => {
            host.report.unknown_command(format!("{name}: {text}"));
            Status::BadOpcode
        }
    }
}
