//! What a reader has lost, and which maps the driver must run again for it.

use humpyard_client::{Loss, Losses, Reader, Receipt};
use jni::EnvUnowned;
use jni::objects::{JBooleanArray, JClass, JString};
use jni::sys::{jboolean, jlong};

use crate::application::Application;
use crate::edge::{Held, guard};

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_readerLoss<'local>(
    env: EnvUnowned<'local>,
    _: JClass,
    reader: jlong,
) -> JString<'local> {
    guard(env, |env| {
        // SAFETY: Java uses a reader's handle under one lock, until it frees it.
        let loss = unsafe { Held::<Reader>::from_handle(reader) }.value.loss();
        Ok(JString::from_str(env, loss.to_string())?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_losses(
    env: EnvUnowned,
    _: JClass,
    client: jlong,
) -> jlong {
    guard(env, |_| {
        // SAFETY: Java uses a client's handle under one lock, until it frees it.
        let Held { value, runtime } = unsafe { Held::<Application>::from_handle(client) };
        Ok(Held::into_handle(value.client.losses(), runtime))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_declaredLoss<'local>(
    env: EnvUnowned<'local>,
    _: JClass,
    losses: jlong,
) -> JString<'local> {
    guard(env, |env| {
        // SAFETY: this handle is used by the one Java call that made it.
        let loss = unsafe { Held::<Losses>::from_handle(losses) }.value.declared();
        Ok(JString::from_str(env, loss.to_string())?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_areLost<'local>(
    env: EnvUnowned<'local>,
    _: JClass,
    losses: jlong,
    loss: JString,
    receipts: JString,
    search: jboolean,
) -> JBooleanArray<'local> {
    guard(env, |env| {
        // SAFETY: this handle is used by the one Java call that made it.
        let Held { value, runtime } = unsafe { Held::<Losses>::from_handle(losses) };
        let receipts = receipts.try_to_string(env)?;
        let receipts: Vec<Receipt> =
            receipts.split_terminator(',').map(str::parse).collect::<Result<_, _>>()?;
        let mut loss: Loss = loss.try_to_string(env)?.parse()?;
        if search {
            loss = runtime.block_on(value.search(loss, &receipts));
        }
        let verdicts: Vec<_> = receipts.iter().map(|receipt| loss.includes(receipt)).collect();
        let array = JBooleanArray::new(env, verdicts.len())?;
        array.set_region(env, 0, &verdicts)?;
        Ok(array)
    })
}
