//! The client of one SparkContext in one JVM, and its shuffles.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use humpyard_client::{
    Address, Client, Codec, Config, Credentials, EncryptionKey, Error, Location, RunId, Shuffle,
    ShuffleId, ShuffleSpec,
};
use jni::EnvUnowned;
use jni::objects::{JByteArray, JClass, JString};
use jni::sys::{jboolean, jint, jlong};

use crate::edge::{Held, guard};

/// Task threads do the encoding and decoding; these threads only move bytes.
const TASKS_PER_NETWORK_THREAD: usize = 4;

pub struct Application {
    pub client: Client,
    shuffles: HashMap<ShuffleId, Shuffle>,
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_refuseSetting(
    env: EnvUnowned,
    _: JClass,
    name: JString,
    known: JString,
) {
    guard(env, |env| {
        let known = known.try_to_string(env)?;
        Err(Error::unknown_setting(
            &name.try_to_string(env)?,
            &known.split(',').collect::<Vec<_>>(),
        )
        .into())
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_connect(
    env: EnvUnowned,
    _: JClass,
    masters: JString,
    credentials: JString,
    storage: JString,
    hadoop: JString,
    copies: jint,
    tag: JString,
    tasks: jint,
    memory_bytes: jlong,
    timeout_ms: jlong,
    label: JString,
    run: jlong,
) -> jlong {
    guard(env, |env| {
        let logs = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_ansi(false);
        // A JVM's second context finds the subscriber installed.
        logs.with_writer(std::io::stderr).try_init().ok();
        let (storage, hadoop) = (storage.try_to_string(env)?, hadoop.try_to_string(env)?);
        let mut storage: Option<Location> =
            (!storage.is_empty()).then(|| storage.parse()).transpose()?;
        if let Some(storage) = &mut storage {
            let mut words = hadoop.split('\0').map(String::from);
            storage.hadoop.extend(std::iter::from_fn(|| words.next().zip(words.next())));
        }
        let credentials = Some(credentials.try_to_string(env)?).filter(|text| !text.is_empty());
        let credentials = credentials.map(|text| match label.is_null() {
            true => text.parse(),
            false => Credentials::load(text.as_ref()),
        });
        let config = Config {
            credentials: credentials.transpose()?,
            storage,
            copies: copies as u32,
            tag: Some(tag.try_to_string(env)?).filter(|tag| !tag.is_empty()),
            tasks: tasks as u32,
            memory_bytes: u64::try_from(memory_bytes).ok(),
            timeout: Duration::from_millis(timeout_ms as u64),
            ..Config::new(Address::parse_list(&masters.try_to_string(env)?)?)
        };
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads((tasks as usize).div_ceil(TASKS_PER_NETWORK_THREAD).max(1))
            .thread_name("humpyard")
            .enable_all()
            .build();
        let runtime = Arc::new(runtime.map_err(Error::internal)?);
        let client = match label.is_null() {
            true => runtime.block_on(async { Client::attach(config, RunId(run as u64)) })?,
            false => runtime.block_on(Client::connect(config, &label.try_to_string(env)?))?,
        };
        Ok(Held::into_handle(Application { client, shuffles: HashMap::new() }, &runtime))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_runId(
    env: EnvUnowned,
    _: JClass,
    client: jlong,
) -> jlong {
    guard(env, |_| {
        // SAFETY: Java uses a client's handle under one lock, until it frees it.
        Ok(unsafe { Held::<Application>::from_handle(client) }.value.client.run_id().0 as jlong)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_credentials<'local>(
    env: EnvUnowned<'local>,
    _: JClass,
    client: jlong,
) -> JString<'local> {
    guard(env, |env| {
        // SAFETY: Java uses a client's handle under one lock, until it frees it.
        let client = &unsafe { Held::<Application>::from_handle(client) }.value.client;
        Ok(env.new_string(client.credentials().map(Credentials::reveal).unwrap_or_default())?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_memoryUsed(
    env: EnvUnowned,
    _: JClass,
    client: jlong,
) -> jlong {
    guard(env, |_| {
        // SAFETY: Java uses a client's handle under one lock, until it frees it.
        Ok(unsafe { Held::<Application>::from_handle(client) }.value.client.memory_used() as jlong)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_close(env: EnvUnowned, _: JClass, client: jlong) {
    guard(env, |_| {
        // SAFETY: Java uses a client's handle under one lock, until it frees it.
        let Held { value, runtime } = unsafe { Held::<Application>::from_handle(client) };
        Ok(runtime.block_on(value.client.close())?)
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_shuffle(
    env: EnvUnowned,
    _: JClass,
    client: jlong,
    id: jint,
    maps: jint,
    partitions: jint,
    codec: jint,
    checksum: jboolean,
    key: JByteArray,
) -> jlong {
    guard(env, |env| {
        // SAFETY: Java uses a client's handle under one lock, until it frees it.
        let Held { value, runtime } = unsafe { Held::<Application>::from_handle(client) };
        let id = ShuffleId(id as u32);
        if !value.shuffles.contains_key(&id) {
            let codec = match codec {
                -1 => Codec::None,
                -2 => Codec::Lz4,
                -3 => Codec::Zstd,
                fields => Codec::Rows { fields: fields as u32 },
            };
            let key = (!key.is_null()).then(|| env.convert_byte_array(&key)).transpose()?;
            let spec = ShuffleSpec {
                id,
                maps: maps as u32,
                partitions: partitions as u32,
                codec,
                checksum,
                key: key.map(|secret| EncryptionKey::new(&secret)).transpose()?,
            };
            value.shuffles.insert(id, value.client.register(spec)?);
        }
        Ok(Held::into_handle(value.shuffles[&id].clone(), runtime))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_forget(
    env: EnvUnowned,
    _: JClass,
    client: jlong,
    id: jint,
) {
    guard(env, |_| {
        // SAFETY: Java uses a client's handle under one lock, until it frees it.
        unsafe { Held::<Application>::from_handle(client) }
            .value
            .shuffles
            .remove(&ShuffleId(id as u32));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_shuffleById(
    env: EnvUnowned,
    _: JClass,
    client: jlong,
    id: jint,
    partitions: jint,
) -> jlong {
    guard(env, |_| {
        // SAFETY: Java uses a client's handle under one lock, until it frees it.
        let Held { value, runtime } = unsafe { Held::<Application>::from_handle(client) };
        Ok(Held::into_handle(
            value.client.register(ShuffleSpec::new(ShuffleId(id as u32), 0, partitions as u32))?,
            runtime,
        ))
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_startCommit(
    env: EnvUnowned,
    _: JClass,
    shuffle: jlong,
) {
    guard(env, |_| {
        // SAFETY: a shuffle's handle is used by the one Java call that made it.
        let Held { value, runtime } = unsafe { Held::<Shuffle>::from_handle(shuffle) };
        let _context = runtime.enter();
        value.start_commit();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_remove(
    env: EnvUnowned,
    _: JClass,
    shuffle: jlong,
) {
    guard(env, |_| {
        // SAFETY: a shuffle's handle is used by the one Java call that made it.
        let Held { value, runtime } = unsafe { Held::<Shuffle>::from_handle(shuffle) };
        Ok(runtime.block_on(value.remove())?)
    })
}
