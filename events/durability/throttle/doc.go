// Package throttle keeps a bot within its provider's limits, and says what a
// failed call means.
//
// A [Limiter] holds token buckets, one for the bot and one for each chat, and the
// pauses that a 429 asks for. Pauses are kept in the journal, so they hold for
// every replica and across restarts. No bucket applies unless it is configured;
// [Telegram] is a preset.
//
// An [Error] puts a failure in one of four classes: retryable, permanent, rate
// limited or ambiguous. [Do] makes an HTTP call and returns such errors,
// [FromResponse] reads a response that you already have, and [Classify] reads any
// error. Their texts never hold a URL's path or query, where tokens live.
//
// A [Breaker] stops calls to a dependency that keeps failing, the provider or the
// app's own, and lets the caller give a fallback reply.
//
// Package engine applies all three to a bot's sends. They also work without it.
package throttle
