//! The UMR queue: a QP whose WQEs change mkeys without a firmware command.
//!
//! The card reads an mkey's translation entries from staging pages. Each page belongs to one WQE
//! until that completes, so the driver writes the next chunks while the card reads the earlier
//! ones.

use std::sync::Arc;

use super::object::Mkey;
use crate::datapath::data_segment;
use crate::datapath::layout::SEGMENT;
use crate::error::Result;
use crate::layout::{Layout, Value};
use crate::mem::Ring;
use crate::mlx5::backend::{Backend, Dependencies, Object};
use crate::mlx5::layout::PAGE;
use crate::mlx5::layout::descriptors::SIGNALLED;
use crate::mlx5::layout::mkey::*;
use crate::mlx5::layout::qp::{SMALL_FENCE, WQE_UMR};
use crate::mlx5::qp::{Purpose, Qp};
use crate::reg::{self, Chunk, FillStats, Method, MttWriter, PageList, RegionConfig, Request};

/// The number of staging pages, and so the most WQEs that are outstanding at once.
const STAGING_PAGES: usize = 16;
const WORD: usize = 8;
const WQE_BODY_HEADER: usize = UmrControl::SIZE + MkeyContext::SIZE;

/// The format of an mkey's translation entries.
#[derive(Clone, Copy)]
pub(super) enum EntryFormat {
    /// Page addresses.
    Mtt,
    /// Page addresses under the mkey `key`. The new mkey has to be in the same PD as that one.
    Ksm { key: u32, pd: u32 },
}

impl EntryFormat {
    pub fn size(self) -> usize {
        match self {
            EntryFormat::Mtt => WORD,
            EntryFormat::Ksm { .. } => KsmEntry::SIZE,
        }
    }

    pub fn mode(self) -> u8 {
        match self {
            EntryFormat::Mtt => ACCESS_MODE_MTT,
            EntryFormat::Ksm { .. } => ACCESS_MODE_KSM,
        }
    }
}

/// Sets the fields of the mkey `key` that `mask` selects to their values in `context`.
#[derive(Clone, Copy)]
pub(super) struct MkeyUpdate {
    pub key: u32,
    pub mask: u64,
    pub context: MkeyContext,
}

pub(super) struct UmrQueue {
    qp: Qp,
    staging: Ring<WORD>,
    /// The address and the key by which the card reads the staging pages.
    address: u64,
    lkey: u32,
    /// Whether a WQE has failed or timed out. The QP is then of no further use.
    pub failed: bool,
}

impl UmrQueue {
    pub fn create(backend: &Arc<dyn Backend>, pd: &Arc<Object>, variant: u8) -> Result<UmrQueue> {
        let staging = Ring::new(backend.domain(), STAGING_PAGES * PAGE / WORD)?;
        let (dma_region, config) = (staging.memory(), RegionConfig::default());
        let request = Request::new(backend.nic(), &[Method::Command], &dma_region, &config)?;
        let (key, _) = Mkey::with_pages(backend, pd, &request, variant)?;
        let (address, lkey) = (dma_region.address(), key.key());
        let dependencies = Dependencies::default()
            .with_object(key)
            .with_memory(dma_region);
        Ok(UmrQueue {
            qp: Qp::create(backend, pd, Purpose::Umr, dependencies)?,
            staging,
            address,
            lkey,
            failed: false,
        })
    }

    /// Destroys the QP, which cancels its outstanding WQEs. If that fails, they may still run.
    pub fn destroy(&mut self) -> Result<()> {
        self.qp.object.destroy()
    }

    /// Waits until the staging page for the next WQE is free, and returns its index.
    fn next_staging_page(&mut self) -> Result<usize> {
        let posted = self.qp.posted();
        self.qp
            .wait_for((posted + 1).saturating_sub(STAGING_PAGES as u64))?;
        Ok(posted as usize % STAGING_PAGES)
    }

    fn post(&mut self, key: u32, body: &[u8]) -> Result<()> {
        self.next_staging_page()?;
        self.qp
            .push(WQE_UMR, SIGNALLED | SMALL_FENCE, key, body.as_chunks().0);
        self.qp.ring_doorbell();
        Ok(())
    }

    /// Changes an mkey's context alone, and waits for the completion. `flags` may ask the card to
    /// check the mkey's state first.
    pub fn update(&mut self, update: &MkeyUpdate, flags: u8) -> Result<()> {
        let control = UmrControl {
            flags: flags | UMR_INLINE,
            mkey_mask: update.mask,
            ..UmrControl::ZERO
        };
        let body = wqe_body(&control, &update.context, [0; SEGMENT]);
        self.post(update.key, &body[..WQE_BODY_HEADER])?;
        self.qp.finish()
    }

    /// Writes the translation entries of a free mkey, one WQE for each staging page. The last WQE
    /// also applies `update`, so the mkey becomes valid only when it is complete.
    pub fn fill(
        &mut self,
        pages: &PageList,
        format: EntryFormat,
        update: &MkeyUpdate,
    ) -> Result<FillStats> {
        let mut writer = UmrMttWriter {
            umr: self,
            count: pages.count(),
            format,
            update,
        };
        reg::write_mtts(pages, &mut writer)
    }
}

/// The segments of a UMR WQE that follow its control segment.
fn wqe_body(
    control: &UmrControl,
    context: &MkeyContext,
    list: [u8; SEGMENT],
) -> [u8; WQE_BODY_HEADER + SEGMENT] {
    let mut bytes = [0; WQE_BODY_HEADER + SEGMENT];
    control.encode(&mut bytes);
    context.encode(&mut bytes[UmrControl::SIZE..]);
    bytes[WQE_BODY_HEADER..].copy_from_slice(&list);
    bytes
}

struct UmrMttWriter<'a> {
    umr: &'a mut UmrQueue,
    count: usize,
    format: EntryFormat,
    update: &'a MkeyUpdate,
}

impl MttWriter for UmrMttWriter<'_> {
    fn max_chunk_len(&self, _: usize) -> usize {
        PAGE / self.format.size()
    }

    fn write(&mut self, chunk: Chunk) -> Result<()> {
        let (umr, size) = (&mut *self.umr, self.format.size());
        let (last, used) = (chunk.first + chunk.len == self.count, chunk.len * size);
        let (offset, len) = (
            chunk.first * size / OCTWORD,
            used.next_multiple_of(UMR_XLT_ALIGNMENT),
        );
        let start = umr.next_staging_page()? * PAGE;
        let words = umr.staging.contiguous((start / WORD) as u32, len / WORD);
        match self.format {
            EntryFormat::Mtt => chunk.store(words, |word, page| {
                word.write(0, &(page | MTT_PRESENT).to_be_bytes())
            }),
            EntryFormat::Ksm { key, .. } => {
                chunk.store(words.as_chunks().0, |[first, second], va| {
                    let entry: [u8; KsmEntry::SIZE] = KsmEntry { key, va }.to_array();
                    first.write(0, &entry[..WORD]);
                    second.write(0, &entry[WORD..]);
                })
            }
        }
        for padding in &words[used / WORD..] {
            padding.write(0, &[0; WORD]);
        }
        let control = UmrControl {
            flags: UMR_FAIL_UNLESS_FREE | UMR_TRANSLATION_OFFSET_EN,
            xlt_octowords: (len / OCTWORD) as u16,
            xlt_offset: offset as u16,
            xlt_offset_47_16: (offset >> 16) as u32,
            mkey_mask: if last { self.update.mask } else { 0 },
        };
        let list = data_segment(umr.address + start as u64, len as u32, umr.lkey);
        let body = wqe_body(&control, &self.update.context, list);
        umr.post(self.update.key, &body)?;
        if last { umr.qp.finish() } else { Ok(()) }
    }
}
