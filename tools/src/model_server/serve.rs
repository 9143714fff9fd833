//! The main loop, which steps the models until their clients have gone.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::cli::Interrupt;
use anyhow::Result;
use mlx_pmd_model::Model;

use crate::model_server::backend::{Backend, Connection};
use crate::model_server::socket::Socket;

/// Nothing signals a frame on a wire or a newly posted receive buffer, so the models are polled.
/// The interval doubles while they are idle.
const MIN_POLL_INTERVAL: Duration = Duration::from_micros(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(4);

pub struct Function {
    pub model: Model,
    pub connection: Arc<Connection>,
    /// The server thread, until its client has gone.
    server: Option<JoinHandle<()>>,
}

impl Function {
    fn start(model: &Model, socket: &Socket) -> Result<Function> {
        let connection = Arc::<Connection>::default();
        let backend = Backend::new(model, Arc::clone(&connection), thread::current());
        let listener = socket.descriptor()?;
        let server = thread::Builder::new().name(model.name());
        Ok(Function {
            model: model.clone(),
            connection,
            server: Some(server.spawn(move || backend.serve(listener))?),
        })
    }

    fn join_if_finished(&mut self) {
        if let Some(server) = self.server.take_if(|server| server.is_finished())
            && server.join().is_err()
        {
            self.connection.fail(&self.model, "its server panicked");
        }
    }
}

/// Returns on a signal, or once a client has gone and no other is left.
pub fn serve(models: &[Model], sockets: &[Socket], interrupt: &Interrupt) -> Result<Vec<Function>> {
    let functions = models.iter().zip(sockets);
    let functions = functions.map(|(model, socket)| Function::start(model, socket));
    let mut functions = functions.collect::<Result<Vec<_>>>()?;
    let mut interval = MIN_POLL_INTERVAL;
    while !interrupt.arrived() && !all_clients_gone(&functions) {
        let mut busy = false;
        for function in &mut functions {
            function.model.yield_to_waiters();
            busy |= function.model.step();
            function.join_if_finished();
        }
        if busy {
            interval = MIN_POLL_INTERVAL;
        } else {
            thread::park_timeout(interval);
            interval = MAX_POLL_INTERVAL.min(interval * 2);
        }
    }
    Ok(functions)
}

fn all_clients_gone(functions: &[Function]) -> bool {
    let gone = |function: &Function| function.server.is_none();
    let connected = |function: &Function| function.connection.is_used() && !gone(function);
    functions.iter().any(gone) && !functions.iter().any(connected)
}
