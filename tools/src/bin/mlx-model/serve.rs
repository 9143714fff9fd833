//! Runs the functions until their clients have gone.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use mlx_pmd_model::Model;
use mlx_pmd_tools::cli::Interrupt;

use crate::backend::{Backend, Connection};
use crate::socket::Socket;

/// Wires and receive rings give no notice, so they are polled, ever more rarely while idle.
const SHORTEST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(4);

pub struct Function {
    pub model: Model,
    pub connection: Arc<Connection>,
    /// Until the client has gone.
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

    fn reap(&mut self) {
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
    let mut nap = SHORTEST_NAP;
    while !interrupt.arrived() && !deserted(&functions) {
        let mut busy = false;
        for function in &mut functions {
            function.model.yield_to_waiters();
            busy |= function.model.step();
            function.reap();
        }
        if busy {
            nap = SHORTEST_NAP;
        } else {
            thread::park_timeout(nap);
            nap = LONGEST_NAP.min(nap * 2);
        }
    }
    Ok(functions)
}

fn deserted(functions: &[Function]) -> bool {
    let gone = |function: &Function| function.server.is_none();
    let occupied = |function: &Function| function.connection.is_used() && !gone(function);
    functions.iter().any(gone) && !functions.iter().any(occupied)
}
