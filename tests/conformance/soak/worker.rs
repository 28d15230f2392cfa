//! What each thread of a soak does.

use std::time::Duration;

use omptgt::image::Image;
use omptgt::runtime::{Buffer, Dims, ErrorKind, Kernel, Stream};

use crate::{Rig, bytes_of, launch, load, read, read_words};

/// Words after which data repeats. It is prime, so a chunk that lands in another's place shows.
const PERIOD: usize = 251;
/// Kernels change no more words than this, which a simulated GPU can manage too.
const KERNEL_WORDS: usize = 4 * PERIOD;

/// A name, and work that checks its own result.
type Task = (&'static str, fn(&mut Worker));

pub const TASKS: [Task; 6] = [
    ("round trips of pageable memory", |worker| worker.copy_pageable()),
    ("round trips of pinned memory", |worker| worker.copy_pinned()),
    ("relays between streams by events", |worker| worker.relay()),
    ("bursts of launches", |worker| worker.burst()),
    ("loads and unloads", |worker| worker.reload()),
    ("refused allocations", |worker| worker.overreach()),
];
/// Indices of [`TASKS`]. Those that stop the whole device are rare.
const ROUND: [usize; 16] = [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 5];

pub struct Worker<'a> {
    rig: &'a Rig,
    images: &'a [Image],
    fold: Kernel,
    random: fastrand::Rng,
    largest: usize,
    /// How often each task ran.
    pub done: [u64; TASKS.len()],
    pub launches: u64,
    /// Bytes of results that were compared.
    pub checked: u64,
}

impl<'a> Worker<'a> {
    pub fn new(rig: &'a Rig, images: &'a [Image], seed: u64, largest: usize) -> Self {
        let (fold, random) = (rig.kernel("fold"), fastrand::Rng::with_seed(seed));
        Self { rig, images, fold, random, largest, done: [0; TASKS.len()], launches: 0, checked: 0 }
    }

    pub fn round(&mut self) {
        let mut round = ROUND;
        self.random.shuffle(&mut round);
        for index in round {
            TASKS[index].1(self);
            self.done[index] += 1;
        }
    }

    /// Whole words, with small sizes as likely as large ones. The first is the largest, which starts every
    /// staging thread.
    fn data(&mut self, largest: usize) -> Vec<u8> {
        let most = (largest / 4) >> self.random.u32(..(largest / 4).ilog2());
        let words = if self.checked == 0 { largest / 4 } else { self.random.usize(most / 2..=most).max(1) };
        let mut period = [0; 4 * PERIOD];
        self.random.fill(&mut period);
        let mut data = period.repeat(words.div_ceil(PERIOD));
        data.truncate(4 * words);
        data
    }

    /// Queues a kernel over the start of a buffer, and does the same to its model.
    fn fold(&mut self, stream: &mut Stream, buffer: &Buffer, model: &mut [u8]) {
        let (len, digit) = (model.len().min(4 * KERNEL_WORDS), self.random.u32(..));
        self.rig.apply(stream, &self.fold, digit, &buffer.slice(0..len).unwrap());
        self.launches += 1;
        for word in model[..len].as_chunks_mut().0 {
            *word = u32::from_ne_bytes(*word).wrapping_mul(31).wrapping_add(digit).to_ne_bytes();
        }
    }

    #[track_caller]
    fn check(&mut self, found: &[u8], model: &[u8]) {
        let first_wrong = || found.iter().zip(model).position(|(found, wanted)| found != wanted);
        assert!(found == model, "byte {:?} of {} is wrong", first_wrong(), model.len());
        self.checked += model.len() as u64;
    }

    fn copy_pageable(&mut self) {
        let (mut model, mut stream) = (self.data(self.largest), self.rig.stream());
        let [first, second] = [(); 2].map(|()| self.rig.device.alloc(model.len()).unwrap());
        stream.write(&first, &model).unwrap();
        self.fold(&mut stream, &first, &mut model);
        stream.copy(&second, &first).unwrap();
        stream.fill(&first, 0).unwrap();
        // The stream has to keep it from other threads.
        drop(first);
        self.check(&read(&mut stream, &second), &model);
    }

    fn copy_pinned(&mut self) {
        let (mut model, mut stream, device) = (self.data(self.largest), self.rig.stream(), &self.rig.device);
        let buffer = device.alloc(model.len()).unwrap();
        let mut from = device.alloc_pinned(model.len()).unwrap();
        from.bytes().unwrap().copy_from_slice(&model);
        let is_own = self.random.u8(..8) == 0;
        let to = if is_own { device.pin(vec![0; model.len()]) } else { device.alloc_pinned(model.len()) };
        let mut to = to.unwrap();
        stream.upload(&buffer, &from).unwrap();
        drop(from);
        self.fold(&mut stream, &buffer, &mut model);
        stream.download(&to, &buffer).unwrap();
        while !stream.sync_timeout(Duration::from_millis(1)).unwrap() {}
        self.check(to.bytes().unwrap(), &model);
    }

    fn relay(&mut self) {
        let (mut model, mut streams) = (self.data(4 * KERNEL_WORDS), [self.rig.stream(), self.rig.stream()]);
        let buffer = self.rig.device.alloc(model.len()).unwrap();
        let start = streams[0].record_timed().unwrap();
        streams[0].write(&buffer, &model).unwrap();
        for _ in 0..self.random.u32(1..8) {
            let event = streams[0].record().unwrap();
            streams.swap(0, 1);
            streams[0].wait(&event).unwrap();
            self.fold(&mut streams[0], &buffer, &mut model);
        }
        streams[0].record_timed().unwrap().since(&start).unwrap();
        self.check(&read(&mut streams[1], &buffer), &model);
    }

    fn burst(&mut self) {
        let (mut model, mut stream) = (self.data(64), self.rig.stream());
        let buffer = self.rig.device.alloc(model.len()).unwrap();
        stream.write(&buffer, &model).unwrap();
        for _ in 0..self.random.u32(1..100) {
            self.fold(&mut stream, &buffer, &mut model);
        }
        self.check(&read(&mut stream, &buffer), &model);
    }

    fn reload(&mut self) {
        let (module, mut stream) = (load(&self.rig.device, self.images).unwrap(), self.rig.stream());
        let (counter, value) = (module.global("counter").unwrap(), self.random.u32(..1 << 30));
        assert_eq!(read_words(&mut stream, &counter), [7]);
        stream.write(&counter, &value.to_ne_bytes()).unwrap();
        launch(&mut stream, &module.kernel("no_params").unwrap(), Dims::default(), &[]).unwrap();
        self.launches += 1;
        drop(module);
        assert_eq!(read(&mut stream, &counter), bytes_of(&[value + 1]));
    }

    fn overreach(&mut self) {
        assert_eq!(self.rig.device.alloc(1 << 50).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
}
