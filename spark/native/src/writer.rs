//! A map task's writer. Java copies records straight into its arena, and calls once per page.

use humpyard_client::{Error, MAX_PIECE_BYTES, MapIndex, Shuffle, Writer};
use jni::EnvUnowned;
use jni::objects::{JByteArray, JClass, JLongArray, JObject, JString};
use jni::sys::{jint, jlong};

use crate::edge::{Held, guard, wait};

/// `None` once it has finished.
type Attempt = Option<Writer>;

fn finished() -> Error {
    Error::invalid("the writer has finished")
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_openWriter(
    env: EnvUnowned,
    _: JClass,
    shuffle: jlong,
    map: jint,
    check_killed: JObject,
) -> jlong {
    guard(env, |env| {
        // SAFETY: a shuffle's handle is used by the one Java call that made it.
        let Held { value, runtime } = unsafe { Held::<Shuffle>::from_handle(shuffle) };
        let writer = wait(env, runtime, &check_killed, value.writer(MapIndex(map as u32)))?;
        Ok(Held::<Attempt>::into_handle(Some(writer), runtime))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_submit(
    env: EnvUnowned,
    _: JClass,
    writer: jlong,
    length: jint,
    next_record: jint,
    page: JLongArray,
    check_killed: JObject,
) {
    guard(env, |env| {
        // SAFETY: only its task's thread uses a writer's handle, until it frees it.
        let Held { value, runtime } = unsafe { Held::<Attempt>::from_handle(writer) };
        let writer = value.as_mut().ok_or_else(finished)?;
        let next_record = MAX_PIECE_BYTES.min(next_record as usize);
        wait(env, runtime, &check_killed, writer.submit(length as usize, next_record))?;
        let room = writer.page().as_mut_ptr_range();
        Ok(page.set_region(env, 0, &[room.start as jlong, room.end as jlong])?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_writeLarge(
    env: EnvUnowned,
    _: JClass,
    writer: jlong,
    partition: jint,
    record: JByteArray,
    offset: jint,
    length: jint,
    check_killed: JObject,
) {
    guard(env, |env| {
        // SAFETY: only its task's thread uses a writer's handle, until it frees it.
        let Held { value, runtime } = unsafe { Held::<Attempt>::from_handle(writer) };
        let writer = value.as_mut().ok_or_else(finished)?;
        writer.check_length(length as usize)?;
        let (mut buffer, end) = (vec![0; MAX_PIECE_BYTES], offset as usize + length as usize);
        for start in (offset as usize..end).step_by(MAX_PIECE_BYTES) {
            let piece = &mut buffer[..MAX_PIECE_BYTES.min(end - start)];
            record.get_region(env, start as jint, bytemuck::cast_slice_mut(piece))?;
            let last = start + piece.len() == end;
            wait(env, runtime, &check_killed, writer.write_piece(partition as u32, piece, last))?;
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_finish<'local>(
    env: EnvUnowned<'local>,
    _: JClass,
    writer: jlong,
    sizes: JLongArray,
    checksum: JLongArray,
    check_killed: JObject,
) -> JString<'local> {
    guard(env, |env| {
        // SAFETY: only its task's thread uses a writer's handle, until it frees it.
        let Held { value, runtime } = unsafe { Held::<Attempt>::from_handle(writer) };
        let output =
            wait(env, runtime, &check_killed, value.take().ok_or_else(finished)?.finish())?;
        sizes.set_region(env, 0, bytemuck::cast_slice(&output.sizes))?;
        checksum.set_region(env, 0, &[output.checksum as jlong])?;
        Ok(JString::from_str(env, output.receipt.to_string())?)
    })
}
