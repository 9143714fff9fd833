//! Delivers the model's MSI-X interrupts through the client's eventfds. The client does the
//! masking.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use mlx_pmd_model::Model;

#[derive(Default)]
struct Vector {
    event: Option<File>,
    /// Whether the vector was raised while it had no eventfd. QEMU sends none until the guest first
    /// unmasks the vector.
    pending: bool,
}

impl Vector {
    fn raise(&mut self) {
        let event = self.event.as_mut();
        self.pending = event.is_none_or(|event| event.write_all(&1u64.to_ne_bytes()).is_err());
    }
}

#[derive(Clone)]
pub struct Interrupts(Arc<Mutex<Vec<Vector>>>);

impl Interrupts {
    pub fn attach(model: &Model) -> Interrupts {
        let vectors = (0..model.vectors()).map(|_| Vector::default()).collect();
        let interrupts = Interrupts(Arc::new(Mutex::new(vectors)));
        let raised = interrupts.clone();
        model.on_interrupt(move |vector| {
            if let Some(vector) = raised.vectors().get_mut(usize::from(vector)) {
                vector.raise();
            }
        });
        interrupts
    }

    fn vectors(&self) -> MutexGuard<'_, Vec<Vector>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives each vector in `range` the next eventfd, or none once those run out. Returns false if
    /// the model has no such vectors.
    pub fn connect(&self, range: Range<usize>, events: Vec<File>) -> bool {
        let mut vectors = self.vectors();
        let Some(vectors) = vectors.get_mut(range) else {
            return false;
        };
        let mut events = events.into_iter();
        for vector in vectors {
            vector.event = events.next();
            if vector.pending {
                vector.raise();
            }
        }
        true
    }

    pub fn disable(&self) {
        self.vectors().fill_with(Vector::default);
    }
}
