//! A reduce task's reader. Each batch is copied to the Java heap, so no row can outlive its memory.

use humpyard_client::{Error, ReadPlan, Reader, Shuffle};
use jni::EnvUnowned;
use jni::objects::{JByteArray, JClass, JIntArray, JLongArray, JObject, JString};
use jni::sys::{jint, jlong};

use crate::edge::{Held, guard, wait};

/// Arrays up to this size are rounded up, so that they can be used again.
const REUSABLE_BYTES: usize = 256 << 10;

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_openReader(
    env: EnvUnowned,
    _: JClass,
    shuffle: jlong,
    start_partition: jint,
    end_partition: jint,
    receipts: JString,
    filled: JIntArray,
    check_killed: JObject,
) -> jlong {
    guard(env, |env| {
        // SAFETY: a shuffle's handle is used by the one Java call that made it.
        let Held { value, runtime } = unsafe { Held::<Shuffle>::from_handle(shuffle) };
        let mut partitions = vec![0; filled.len(env)?];
        filled.get_region(env, 0, &mut partitions)?;
        let mut lists = partitions.split(|partition| *partition < 0);
        let mut plan = ReadPlan::new(start_partition as u32..end_partition as u32);
        for receipt in receipts.try_to_string(env)?.split_terminator(',') {
            let list = lists
                .next()
                .ok_or_else(|| Error::invalid("a receipt has no list of partitions"))?;
            plan.add(&receipt.parse()?, list.iter().map(|partition| *partition as u32));
        }
        let reader = wait(env, runtime, &check_killed, value.planned_reader(plan))?;
        Ok(Held::into_handle(reader, runtime))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_nextBatch<'local>(
    env: EnvUnowned<'local>,
    _: JClass,
    reader: jlong,
    mut buffer: JByteArray<'local>,
    progress: JLongArray,
    check_killed: JObject,
) -> JByteArray<'local> {
    guard(env, |env| {
        // SAFETY: Java uses a reader's handle under one lock, until it frees it.
        let Held { value: reader, runtime } = unsafe { Held::<Reader>::from_handle(reader) };
        let bytes =
            wait(env, runtime, &check_killed, reader.next())?.map_or(&[][..], |batch| batch.bytes);
        let length = bytes.len();
        if buffer.len(env)? < length {
            buffer = JByteArray::new(
                env,
                if length <= REUSABLE_BYTES { length.next_power_of_two() } else { length },
            )?;
        }
        buffer.set_region(env, 0, bytemuck::cast_slice(bytes))?;
        let stats = reader.stats();
        let values = [length as u64, stats.bytes, stats.streams, stats.waited.as_millis() as u64];
        progress.set_region(env, 0, bytemuck::cast_slice(&values))?;
        Ok(buffer)
    })
}
