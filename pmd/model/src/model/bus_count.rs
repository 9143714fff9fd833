//! The calls that count what a [`Model`]'s packet path would cost on PCIe.

use super::Model;
use crate::bus_count::{BusCounter, BusCounts, BusParameters};
use crate::profile::Profile;

impl Model {
    /// Starts to count the function's use of the bus, from zero. Only the cards of
    /// [`Profile::MLX5`] can, and for the others this does nothing.
    ///
    /// ```
    /// use mlx_pmd_model::{BusParameters, Model, Profile};
    ///
    /// let model = Model::builder(Profile::Cx6dx).build();
    /// model.count_bus(BusParameters::default());
    /// // A driver forwards frames here.
    /// let counts = model.bus_counts().unwrap();
    /// println!("{} TLPs to the host", counts.total().tlps_to_host);
    /// ```
    pub fn count_bus(&self, parameters: BusParameters) {
        if Profile::MLX5.contains(&self.profile()) {
            self.0.lock().report.bus = Some(Box::new(BusCounter::new(parameters)));
        }
    }

    /// Returns the counts since [`count_bus`](Model::count_bus), if the function is counting.
    pub fn bus_counts(&self) -> Option<BusCounts> {
        Some(self.0.lock().report.bus.as_ref()?.counts())
    }

    /// Returns the number of the RQ to which an mlx5 card's flow tables and RSS would now lead this
    /// frame. With it, a test can aim traffic at one queue of any driver.
    pub fn receive_queue_for(&self, frame: &[u8]) -> Option<u32> {
        self.0.lock().device.receive_queue_for(frame)
    }
}
