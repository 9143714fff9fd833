//! Changing keys by UMR: work requests instead of firmware commands.
//!
//! The card reads a key's entries from staging pages. Each page belongs to one request until that
//! has completed, so the next chunks are written while the card reads the earlier ones.

use std::sync::Arc;

use super::context::Mkey;
use crate::datapath::data_segment;
use crate::datapath::layout::SEGMENT;
use crate::error::Result;
use crate::layout::{Layout, Value};
use crate::mem::{DmaRegion, Ring};
use crate::mlx5::backend::Backend;
use crate::mlx5::backend::{Dependencies, Object};
use crate::mlx5::layout::PAGE;
use crate::mlx5::layout::descriptors::SIGNALLED;
use crate::mlx5::layout::keys::*;
use crate::mlx5::layout::qp::{SMALL_FENCE, WQE_UMR};
use crate::mlx5::qp::{Purpose, QueuePair};
use crate::reg::{self, Chunk, Filled, Method, PageList, RegionConfig, Request, Sink};

/// The staging pages, and so the most requests that are pending at once.
const DEPTH: usize = 16;
const WORD: usize = 8;
const HEADER: usize = UmrControl::SIZE + MkeyContext::SIZE;

/// What a key's entries hold.
#[derive(Clone, Copy)]
pub(super) enum Entries {
    /// Page addresses.
    Mtt,
    /// Page addresses under another key, whose protection domain the key joins.
    Ksm { key: u32, pd: u32 },
}

impl Entries {
    pub fn size(self) -> usize {
        match self {
            Entries::Mtt => WORD,
            Entries::Ksm { .. } => KsmEntry::SIZE,
        }
    }

    pub fn mode(self) -> u8 {
        match self {
            Entries::Mtt => MODE_MTT,
            Entries::Ksm { .. } => MODE_KSM,
        }
    }
}

/// Sets the fields of `key` that `mask` names.
#[derive(Clone, Copy)]
pub(super) struct Change {
    pub key: u32,
    pub mask: u64,
    pub context: MkeyContext,
}

pub(super) struct Umr {
    qp: QueuePair,
    staging: Ring<WORD>,
    /// How the card reaches the staging pages.
    address: u64,
    lkey: u32,
    /// Whether a request has failed, or may still be pending.
    pub failed: bool,
}

impl Umr {
    pub fn create(backend: &Arc<dyn Backend>, pd: &Arc<Object>, variant: u8) -> Result<Umr> {
        let staging = Ring::new(backend.domain(), DEPTH * PAGE / WORD)?;
        let (span, config) = (DmaRegion::whole(staging.memory()), RegionConfig::default());
        let request = Request::new(backend.nic(), &[Method::Command], &span, &config)?;
        let (key, _) = Mkey::with_pages(backend, pd, &request, variant)?;
        let (address, lkey) = (span.address(), key.key());
        let dependencies = Dependencies::default().with_object(key).with_memory(span);
        Ok(Umr {
            qp: QueuePair::create(backend, pd, Purpose::Umr, dependencies)?,
            staging,
            address,
            lkey,
            failed: false,
        })
    }

    /// Ends every pending request. After a failure they may still run.
    pub fn destroy(&mut self) -> Result<()> {
        self.qp.object.destroy()
    }

    /// Waits until the next request's staging page is free, and returns its number.
    fn reserve(&mut self) -> Result<usize> {
        let posted = self.qp.posted();
        self.qp
            .wait_for((posted + 1).saturating_sub(DEPTH as u64))?;
        Ok(posted as usize % DEPTH)
    }

    fn post(&mut self, key: u32, body: &[u8]) -> Result<()> {
        self.reserve()?;
        self.qp
            .push(WQE_UMR, SIGNALLED | SMALL_FENCE, key, body.as_chunks().0);
        self.qp.ring();
        Ok(())
    }

    /// Makes a change that needs no entries, if the key is as `flags` say.
    pub fn change(&mut self, change: &Change, flags: u8) -> Result<()> {
        let control = UmrControl {
            flags: flags | INLINE,
            mkey_mask: change.mask,
            ..UmrControl::ZERO
        };
        let body = body(&control, &change.context, [0; SEGMENT]);
        self.post(change.key, &body[..HEADER])?;
        self.qp.finish()
    }

    /// Fills a free key, and makes `change` with the last chunk.
    pub fn fill(&mut self, pages: &PageList, entries: Entries, change: &Change) -> Result<Filled> {
        let mut sink = UmrSink {
            umr: self,
            count: pages.count(),
            entries,
            change,
        };
        reg::stream(pages, &mut sink)
    }
}

fn body(
    control: &UmrControl,
    context: &MkeyContext,
    list: [u8; SEGMENT],
) -> [u8; HEADER + SEGMENT] {
    let mut bytes = [0; HEADER + SEGMENT];
    control.encode(&mut bytes);
    context.encode(&mut bytes[UmrControl::SIZE..]);
    bytes[HEADER..].copy_from_slice(&list);
    bytes
}

struct UmrSink<'a> {
    umr: &'a mut Umr,
    count: usize,
    entries: Entries,
    change: &'a Change,
}

impl Sink for UmrSink<'_> {
    fn room(&self, _: usize) -> usize {
        PAGE / self.entries.size()
    }

    fn write(&mut self, chunk: Chunk) -> Result<()> {
        let (umr, size) = (&mut *self.umr, self.entries.size());
        let (last, used) = (chunk.first + chunk.len == self.count, chunk.len * size);
        let (offset, len) = (
            chunk.first * size / OCTWORD,
            used.next_multiple_of(LIST_ALIGNMENT),
        );
        let start = umr.reserve()? * PAGE;
        let words = umr.staging.run((start / WORD) as u32, len / WORD);
        match self.entries {
            Entries::Mtt => chunk.store(words, |word, page| {
                word.write(0, &(page | MTT_PRESENT).to_be_bytes())
            }),
            Entries::Ksm { key, .. } => chunk.store(words.as_chunks().0, |[first, second], va| {
                let entry: [u8; KsmEntry::SIZE] = KsmEntry { key, va }.to_array();
                first.write(0, &entry[..WORD]);
                second.write(0, &entry[WORD..]);
            }),
        }
        for padding in &words[used / WORD..] {
            padding.write(0, &[0; WORD]);
        }
        let control = UmrControl {
            flags: MUST_BE_FREE | AT_OFFSET,
            xlt_octowords: (len / OCTWORD) as u16,
            xlt_offset: offset as u16,
            xlt_offset_47_16: (offset >> 16) as u32,
            mkey_mask: if last { self.change.mask } else { 0 },
        };
        let list = data_segment(umr.address + start as u64, len as u32, umr.lkey);
        let body = body(&control, &self.change.context, list);
        umr.post(self.change.key, &body)?;
        if last { umr.qp.finish() } else { Ok(()) }
    }
}
