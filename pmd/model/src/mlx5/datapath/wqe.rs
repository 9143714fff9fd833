//! TODO

use crate::device::Host;
use crate::iommu::dma::Unmapped;
use crate::mlx5::cq::{OPERATION_ERROR, PROTECTION_ERROR};
use crate::mlx5::layout::control_segment as control;
use crate::mlx5::mkey::access::Denied;
use crate::mlx5::sq::{self, BLOCK, MAX_SEGMENTS, Sq};

pub const NOP: u32 = 0x00;
pub const SEND: u32 = 0x0a;
pub const LARGE_SEND: u32 = 0x0e;
pub const UMR: u32 = 0x25;
pub const MULTI_PACKET: u32 = 0x29;
/// Values of a request's completion mode.
pub const COMPLETE: u32 = 2;
pub const COMPLETE_WITH_EVENT: u32 = 3;

/// Why a request completes in error.
pub struct Failure {
    pub syndrome: u8,
    pub vendor: u8,
    /// `None` if the driver is not to blame.
    pub violation: Option<String>,
}

impl Failure {
    #[cold]
    pub fn new(syndrome: u8, text: impl ToString) -> Failure {
        Failure {
            syndrome,
            vendor: 0,
            violation: Some(text.to_string()),
        }
    }
}

impl From<Denied> for Failure {
    fn from(error: Denied) -> Failure {
        Failure::new(PROTECTION_ERROR, error)
    }
}

impl From<String> for Failure {
    fn from(text: String) -> Failure {
        Failure::new(OPERATION_ERROR, text)
    }
}

impl From<Unmapped> for Failure {
    fn from(error: Unmapped) -> Failure {
        Failure::new(PROTECTION_ERROR, error)
    }
}

macro_rules! require {
    ($condition:expr, $syndrome:expr, $($text:tt)+) => {
        if !$condition {
            return Err(Failure::new($syndrome, format_args!($($text)+)));
        }
    };
}

pub(super) use require;

pub enum Progress {
    Done,
    WireFull,
}

/// Copies the current request out of the ring, around its end if need be.
#[inline]
pub fn fetch(host: &Host, sq: &mut Sq) -> Result<(), Failure> {
    let Sq {
        queue,
        request,
        sqn,
        ..
    } = sq;
    let first = u32::from(queue.consumer);
    host.dma
        .read(queue.ring.entry(first), &mut request[..BLOCK])?;
    let (index, segments) = (
        control::index.get(request),
        control::ds.get(request) as usize,
    );
    require!(
        index == first,
        OPERATION_ERROR,
        "it says that it is at block {index}"
    );
    require!(
        control::sqn.get(request) == *sqn,
        OPERATION_ERROR,
        "it names SQ {:#x}",
        control::sqn.get(request)
    );
    require!(
        (1..=MAX_SEGMENTS).contains(&segments),
        OPERATION_ERROR,
        "it has {segments} segments; the count has six bits"
    );
    let blocks = sq::blocks(request);
    require!(
        blocks <= queue.producer.wrapping_sub(queue.consumer),
        OPERATION_ERROR,
        "it reaches past the doorbell"
    );
    for (block, counter) in request
        .chunks_exact_mut(BLOCK)
        .zip(first..)
        .take(blocks.into())
        .skip(1)
    {
        host.dma.read(queue.ring.entry(counter), block)?;
    }
    Ok(())
}
