//! The back end's operations, by the function's own command queue and BAR.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::registers::{self, BAR};
use super::session::Session;
use crate::bus::{Doorbell, Function, Nic};
use crate::datapath::Alarm;
use crate::error::{Error, Result};
use crate::ether::{ClockFormat, Event};
use crate::fork::ProcessLocal;
use crate::layout::{Layout, Opcode};
use crate::mem::Domain;
use crate::mlx5::backend::{Backend, Command, HcaCaps, QueueMemory};
use crate::mlx5::layout::interface::InitSegment;
use crate::mlx5::layout::qp::{CreateQpIn, QpContext};
use crate::mlx5::layout::queues::*;
use crate::mlx5::layout::setup::Number;
use crate::mlx5::layout::{PAGE, opcode};
use crate::object::{CommandInterface, Dependency, LeakedObjects};
use crate::sync::lock;

/// A running function, shared by everything that was created on it.
pub(crate) struct Vfio {
    function: Arc<dyn Function>,
    domain: Domain,
    caps: HcaCaps,
    /// The UAR and the EQ that every CQ names.
    uar: u32,
    eqn: u8,
    session: ProcessLocal<Mutex<Session>>,
    leaked_objects: Arc<LeakedObjects>,
}

impl Vfio {
    /// Resets the function and brings it up.
    pub fn open(function: Arc<dyn Function>, domain: Domain) -> Result<Vfio> {
        let mut session = Session::connect(function.clone(), domain.clone())?;
        let caps = session.bring_up()?;
        let created = session.stage.uar.zip(session.alive()?.events.created);
        let (uar, (eqn, _)) = created.expect("bring-up has created both");
        Ok(Vfio {
            function,
            domain,
            caps,
            uar,
            eqn,
            session: ProcessLocal::new(Mutex::new(session)),
            leaked_objects: Arc::default(),
        })
    }

    fn session(&self) -> Result<MutexGuard<'_, Session>> {
        self.session.checked().map(lock)
    }

    /// Runs a command that the bus addresses of a ring's pages follow.
    fn create_queue(
        &self,
        opcode: Opcode,
        input: &impl Layout,
        memory: &QueueMemory,
    ) -> Result<u32> {
        let pages = (0..memory.ring_bytes).step_by(PAGE);
        let create = Command::new(opcode, input).addresses(pages.map(|at| memory.ring.iova() + at));
        Ok(self.session()?.query::<Number>(&create)?.number)
    }
}

impl Backend for Vfio {
    fn caps(&self) -> &HcaCaps {
        &self.caps
    }

    fn domain(&self) -> &Domain {
        &self.domain
    }

    fn execute(&self, command: &Command, reply_len: usize) -> Result<Vec<u8>> {
        self.session()?.execute(command, reply_len)
    }

    fn query_capabilities(&self, page: u16) -> Result<Vec<u8>> {
        self.session()?.capabilities(page)
    }

    fn create_cq(&self, mut cq_context: CqContext, memory: &QueueMemory) -> Result<u32> {
        (cq_context.uar_page, cq_context.eqn) = (self.uar, self.eqn.into());
        cq_context.dbr_addr = memory.record.iova().0;
        self.create_queue(opcode::CREATE_CQ, &CreateCqIn { cq_context }, memory)
    }

    fn create_rq(&self, mut ctx: RqContext, memory: &QueueMemory) -> Result<u32> {
        ctx.wq.dbr_addr = memory.record.iova().0;
        self.create_queue(opcode::CREATE_RQ, &CreateRqIn { ctx }, memory)
    }

    fn create_sq(&self, mut ctx: SqContext, memory: &QueueMemory) -> Result<u32> {
        ctx.wq.dbr_addr = memory.record.iova().0;
        self.create_queue(opcode::CREATE_SQ, &CreateSqIn { ctx }, memory)
    }

    fn create_qp(&self, mut qpc: QpContext, memory: &QueueMemory) -> Result<u32> {
        qpc.dbr_addr = memory.record.iova().0;
        self.create_queue(opcode::CREATE_QP, &CreateQpIn { qpc }, memory)
    }

    fn cq_alarm(&self, cqn: u32) -> Result<Alarm> {
        self.session()?.alarm_for(cqn)
    }

    fn doorbell(&self, uar: u32, offset: u64) -> Result<Doorbell<u64>> {
        Doorbell::new(
            &self.function,
            BAR,
            self.caps.general.uar_offset(uar) + offset,
        )
    }

    fn read_clock(&self, format: ClockFormat) -> u64 {
        let (high, low) = match format {
            ClockFormat::FreeRunning => {
                (InitSegment::internal_timer_h, InitSegment::internal_timer_l)
            }
            ClockFormat::RealTime => (InitSegment::real_time_h, InitSegment::real_time_l),
        };
        // If the high word moved meanwhile, the low one has wrapped and is read again.
        let read = |field| u64::from(registers::read(&*self.function, field));
        let (before, lower, upper) = (read(high), read(low), read(high));
        upper << 32 | if upper == before { lower } else { read(low) }
    }

    fn may_relax_ordering(&self) -> Result<bool> {
        self.function.may_relax_ordering()
    }

    fn poll(&self) -> Result<Option<Event>> {
        self.session()?.poll()
    }

    fn check_alive(&self) -> Result<()> {
        self.session()?.alive().map(drop)
    }

    fn stop_dma(&self, reason: String) -> bool {
        if let Ok(mut session) = self.session() {
            session.death.get_or_insert(reason);
        }
        self.function.stop_dma()
    }

    fn reset(&self) -> bool {
        self.function.reset().unwrap_or(false)
    }

    fn shut_down(&self) -> Result<()> {
        self.session()?.shut_down()
    }
}

impl Nic for Vfio {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn now(&self) -> Duration {
        self.function.now()
    }

    fn pause(&self, time: Duration) {
        self.function.pause(time);
    }
}

impl CommandInterface for Vfio {
    type Command = Command;

    fn run(&self, command: &Command) -> Result<()> {
        self.session()?.run(command)
    }

    fn leaked_objects(&self) -> &Arc<LeakedObjects> {
        &self.leaked_objects
    }

    fn free_when_dma_stops(&self, memory: Vec<Dependency>, cause: &Error) {
        match self.session() {
            Ok(mut session) => session.free_when_dma_stops(memory, cause),
            Err(_) => std::mem::forget(memory),
        }
    }
}
