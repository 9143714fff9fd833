//! The calls with which a test changes the checks of software steering, and inspects its ICM.

use super::Model;

impl Model {
    /// Makes RDMA READs complete as late as a card may complete them. It is on by default, and
    /// survives a reset.
    ///
    /// A READ then blocks its QP until a signalled WQE is posted whose CQE covers it, and one
    /// [step](Model::step) completes at most one signalled WQE of each QP. The source of a WRITE is
    /// read only when that WRITE executes. So a READ that a CQE did not cover can still overwrite
    /// data that the driver stages after seeing that CQE.
    pub fn set_late_reads(&self, late: bool) {
        self.0.lock().device.set_late_reads(late);
    }

    /// Steers these frames after each write of STEs, and reports a violation if one is no longer
    /// steered as it is now. They replace any frames given before, and are never delivered or
    /// counted.
    pub fn watch_steering(&self, frames: Vec<Vec<u8>>) {
        self.0.lock().device.watch_steering(frames);
    }

    /// Returns `len` bytes of software ICM from this card address. Bytes that were never written
    /// are zero.
    pub fn steering_memory(&self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        let state = self.0.lock();
        state.device.read_steering_memory(address, &mut bytes);
        bytes
    }
}
