//! What every native shares: handles, waiting, and turning errors and panics into exceptions.

use std::any::Any;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use humpyard_client::{Error, ErrorKind, Recovery};
use jni::objects::{JClass, JObject};
use jni::strings::JNIString;
use jni::sys::jlong;
use jni::{Env, EnvUnowned, jni_sig, jni_str};
use tokio::runtime::Runtime;

/// How often a waiting task checks whether Spark has killed it.
const KILL_CHECK: Duration = Duration::from_millis(100);

pub enum Failure {
    Client(Error),
    Jni(jni::errors::Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Client(error)
    }
}

impl From<jni::errors::Error> for Failure {
    fn from(error: jni::errors::Error) -> Self {
        Self::Jni(error)
    }
}

/// Runs the body of a native. On an error or a panic, Java gets an exception.
pub fn guard<'local, T: Default>(
    mut env: EnvUnowned<'local>,
    body: impl FnOnce(&mut Env<'local>) -> Result<T, Failure>,
) -> T {
    let outcome = env.with_env(|env| match body(env) {
        Ok(value) => Ok(value),
        Err(Failure::Jni(error)) => Err(error),
        Err(Failure::Client(error)) => {
            let class = match (error.recovery(), error.kind()) {
                (Recovery::Recompute, _) => {
                    jni_str!("io/humpyard/spark/HumpyardException$DataLost")
                }
                (Recovery::Retry, _) | (_, ErrorKind::TooFewWorkers) => {
                    jni_str!("io/humpyard/spark/HumpyardException$ClusterUnusable")
                }
                _ => jni_str!("io/humpyard/spark/HumpyardException"),
            };
            env.throw_new(class, JNIString::new(error.to_string())).map(|()| T::default())
        }
    });
    // It leaves an exception that is already pending as it is.
    outcome.resolve::<jni::errors::ThrowRuntimeExAndDefault>()
}

/// A value that Java owns, with the runtime that its tasks run on.
pub struct Held<T> {
    pub value: T,
    pub runtime: Arc<Runtime>,
}

type Erased = Box<dyn Any + Send>;

impl<T: Any + Send> Held<T> {
    pub fn into_handle(value: T, runtime: &Arc<Runtime>) -> jlong {
        let erased: Erased = Box::new(Self { value, runtime: runtime.clone() });
        Box::into_raw(Box::new(erased)) as jlong
    }

    /// # Safety
    ///
    /// `handle` came from [`Self::into_handle`] and has not been freed, and nothing else uses it
    /// during `'a`.
    pub unsafe fn from_handle<'a>(handle: jlong) -> &'a mut Self {
        // SAFETY: the caller promises a live, unshared box.
        let erased = unsafe { (handle as *mut Erased).as_mut() };
        erased.and_then(|erased| erased.downcast_mut()).expect("a handle of the right kind")
    }
}

#[unsafe(no_mangle)]
extern "system" fn Java_io_humpyard_spark_Native_free(env: EnvUnowned, _: JClass, handle: jlong) {
    guard(env, |_| {
        // SAFETY: Java frees each handle once, and does not use it afterwards.
        drop(unsafe { Box::from_raw(handle as *mut Erased) });
        Ok(())
    })
}

/// Blocks on `future`, and meanwhile runs the `Runnable` `check_killed`, whose exception ends the
/// wait. An interrupt alone would not wake native code.
pub fn wait<T>(
    env: &mut Env,
    runtime: &Runtime,
    check_killed: &JObject,
    future: impl Future<Output = Result<T, Error>>,
) -> Result<T, Failure> {
    let mut future = pin!(future);
    loop {
        match runtime.block_on(async { tokio::time::timeout(KILL_CHECK, &mut future).await }) {
            Ok(outcome) => return Ok(outcome?),
            Err(_) => _ = env.call_method(check_killed, jni_str!("run"), jni_sig!("()V"), &[])?,
        }
    }
}
