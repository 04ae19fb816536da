//! Which partitions a slot's bytes go to, in a few words, so that the master can split it well.

use humpyard_proto::block::blocks;

const MAX_POINTS: usize = 64;

/// The partition of every `stride`th byte. The stride doubles as the slot grows.
pub struct Sample {
    pub partitions: Vec<u32>,
    stride: u64,
}

impl Sample {
    pub fn new() -> Self {
        Self { partitions: Vec::new(), stride: 1 }
    }

    /// Takes the frame that follows the slot's first `offset` bytes.
    pub fn add(&mut self, mut offset: u64, frame: &[u8]) {
        if self.next_point() >= offset + frame.len() as u64 {
            return;
        }
        for block in blocks(frame).flatten() {
            offset += block.bytes.len() as u64;
            while self.next_point() < offset {
                self.partitions.push(block.header.partition);
                if self.partitions.len() == MAX_POINTS {
                    self.partitions = self.partitions.iter().copied().step_by(2).collect();
                    self.stride *= 2;
                }
            }
        }
    }

    fn next_point(&self) -> u64 {
        self.partitions.len() as u64 * self.stride
    }
}
