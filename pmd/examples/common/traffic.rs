//! Frames to put through an example on a model.

use anyhow::Result;
use etherparse::PacketBuilder;
use mlx_pmd::model::Model;

use super::{Application, on_model};

pub const PEER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 0xaa];
pub const FLOWS: u16 = 64;

/// A UDP datagram for the model's port. Each flow has a source address of its own.
pub fn datagram(model: &Model, flow: u16, time_to_live: u8, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(PEER_MAC, model.mac())
        .ipv4([198, 18, 0, flow as u8], [198, 19, 0, 1], time_to_live)
        .udp(1024 + flow, 7)
        .write(&mut frame, payload)
        .expect("the payload fits a datagram");
    frame
}

/// Distinct datagrams that take turns among the flows.
pub fn datagrams(model: &Model, count: u16, time_to_live: fn(u16) -> u8) -> Vec<Vec<u8>> {
    let nth = |n: u16| {
        datagram(
            model,
            n % FLOWS,
            time_to_live(n),
            &n.to_be_bytes().repeat(9),
        )
    };
    (0..count).map(nth).collect()
}

/// Gives `frames` to `application`, and runs it until `expected` frames have left the port.
/// Returns its result and those frames.
pub fn run_with_frames<T: Send>(
    model: &Model,
    application: Application<T>,
    frames: &[Vec<u8>],
    expected: usize,
) -> Result<(T, Vec<Vec<u8>>)> {
    frames.iter().for_each(|frame| model.inject(frame));
    let mut sent = Vec::new();
    let result = on_model(model, application, || {
        sent.extend(model.take_sent());
        Ok(sent.len() >= expected)
    })?;
    sent.extend(model.take_sent());
    Ok((result, sent))
}
