//! The other end of the cable: a second model with a stack of its own.

use std::net::Ipv4Addr;

use anyhow::Result;
use mlx_pmd::Domain;
use mlx_pmd::model::{Model, Profile, wire};
use smoltcp::iface::SocketSet;
use smoltcp::socket::tcp::Socket;
use smoltcp::time::Instant;

use crate::{ADDRESS, PORT, common, open, run, socket};

/// How many connections are open at a time.
const AT_ONCE: usize = 3;

/// Runs the server, and sends it each message over a connection of its own. Returns the server's
/// result and the replies.
pub fn run_clients(profile: Profile, messages: &[Vec<u8>]) -> Result<(usize, Vec<Vec<u8>>)> {
    let (near, far) = wire::cable();
    let server = Model::builder(profile).wire(Box::new(far)).build();
    let client = Model::builder(profile)
        .index(1)
        .wire(Box::new(near))
        .build();
    let domain = Domain::default();
    let address = Ipv4Addr::new(192, 0, 2, 2);
    let (_card, mut device, mut interface) = open(&domain, domain.attach_model(&client)?, address)?;

    let (mut sockets, mut connections) = (SocketSet::new(Vec::new()), Vec::new());
    let mut waiting = (49152..).zip(messages);
    let echoed = common::on_model(&server, run, || {
        let mut open = 0;
        for (handle, unsent, reply) in &mut connections {
            open += usize::from(exchange(sockets.get_mut(*handle), unsent, reply)?);
        }
        for (port, message) in waiting.by_ref().take(AT_ONCE - open) {
            let mut socket = socket();
            // The server's socket stays busy until its FIN is acknowledged, and it has only a few.
            socket.set_ack_delay(None);
            socket.connect(interface.context(), (ADDRESS, PORT), port)?;
            connections.push((sockets.add(socket), &message[..], Vec::new()));
            open += 1;
        }
        interface.poll(Instant::now(), &mut device, &mut sockets);
        device.flush()?;
        client.settle();
        Ok(open == 0)
    })?;
    Ok((
        echoed,
        connections.into_iter().map(|(.., reply)| reply).collect(),
    ))
}

/// Sends what fits and reads what has come. False once both ends have closed.
fn exchange(socket: &mut Socket, unsent: &mut &[u8], reply: &mut Vec<u8>) -> Result<bool> {
    if socket.may_send() {
        *unsent = &unsent[socket.send_slice(unsent)?..];
        if unsent.is_empty() {
            socket.close();
        }
    }
    while socket.can_recv() {
        socket.recv(|bytes| (bytes.len(), reply.extend_from_slice(bytes)))?;
    }
    Ok(socket.is_open())
}
