// Package weights sends versions of a model's tensors from a trainer to its servers, each in its own sharding.
//
//	publisher, err := weights.NewPublisher(agent, "policy", model, weights.PublisherConfig{})
//	version, err := publisher.Publish(ctx, step)
//	report, err := version.Wait(ctx, servers)
//	version.Close() // the tensors are the trainer's again
//
//	subscriber, err := weights.NewSubscriber(agent, "policy", model, weights.SubscriberConfig{Discovery: trainer})
//	result, err := subscriber.Update(ctx)
//
// A subscriber reads only its own bytes, and of those only the chunks that have changed. Subscribers that hold the same shards form a
// chain and relay chunks as they land, so the trainer sends one copy. They also serve those that join when the trainer is gone.
//
// The publishers and subscribers of one name are its members. An agent has at most one member of a name. A member takes none of the
// application's notifications or events. Every peer of its agent can read its tensors, and gets the tickets of other members.
package weights
