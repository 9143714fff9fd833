//! Tables of receive queues (RQTs).
//!
//! An RQ cannot change its CQ, and a TIR cannot change its RQ. So, as in Linux, every TIR leads
//! through an RQT, in which a new RQ can take the place of one whose CQ has failed.

use std::sync::{Arc, Mutex, Weak};

use super::firmware::{Command, Firmware};
use super::layout::opcode;
use super::layout::steering::{CreateRqtIn, ModifyRqtIn, RqtEntry};
use super::object::{Needs, Object};
use crate::error::Result;
use crate::layout::Layout;
use crate::sync::lock;

/// A receive queue as steering knows it, whichever RQ serves it.
///
/// Its tables are created and redirected only under the port's lock.
pub(super) struct Inlet {
    /// The last one serves it. A table may still name an earlier one, after a failed command.
    rqs: Mutex<Vec<Arc<Object>>>,
    tables: Mutex<Vec<Weak<Rqt>>>,
}

impl Inlet {
    pub fn new(rq: Arc<Object>) -> Inlet {
        Inlet {
            rqs: Mutex::new(vec![rq]),
            tables: Mutex::default(),
        }
    }

    fn entry(&self) -> RqtEntry {
        let rq_num = lock(&self.rqs).last().expect("an inlet has an RQ").number;
        RqtEntry { rq_num }
    }

    /// Leads its frames to `rq`, and lets go of the RQs before it.
    pub fn redirect(&self, firmware: &Firmware, rq: Arc<Object>) -> Result<()> {
        lock(&self.rqs).push(rq.clone());
        for table in lock(&self.tables).iter().filter_map(Weak::upgrade) {
            table.rewrite(firmware)?;
        }
        *lock(&self.rqs) = vec![rq];
        Ok(())
    }
}

pub(super) struct Rqt {
    pub object: Object,
    slots: Vec<Arc<Inlet>>,
}

fn with_entries(command: Command, slots: &[Arc<Inlet>]) -> Command {
    let append = |command: Command, inlet: &Arc<Inlet>| command.append(&inlet.entry().to_bytes());
    slots.iter().fold(command, append)
}

impl Rqt {
    /// The number of `slots` is a power of two.
    pub fn create(firmware: &Arc<Firmware>, slots: Vec<Arc<Inlet>>) -> Result<Arc<Rqt>> {
        let input = CreateRqtIn {
            max_size: slots.len() as u16,
            actual_size: slots.len() as u16,
        };
        let create = with_entries(Command::new(opcode::CREATE_RQT, &input), &slots);
        let needs = Needs::default().parent(slots.clone());
        let object = Object::create(firmware, &create, opcode::DESTROY_RQT, needs)?;
        let rqt = Arc::new(Rqt { object, slots });
        let weak = Arc::downgrade(&rqt);
        for inlet in &rqt.slots {
            let mut tables = lock(&inlet.tables);
            if !tables.last().is_some_and(|last| last.ptr_eq(&weak)) {
                tables.retain(|table| table.strong_count() > 0);
                tables.push(weak.clone());
            }
        }
        Ok(rqt)
    }

    fn rewrite(&self, firmware: &Firmware) -> Result<()> {
        let input = ModifyRqtIn {
            rqtn: self.object.number,
            rqn_list: true,
            actual_size: self.slots.len() as u16,
        };
        let modify = Command::new(opcode::MODIFY_RQT, &input);
        firmware.run(&with_entries(modify, &self.slots))
    }
}
