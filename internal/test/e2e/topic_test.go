package e2e

import (
	"context"
	"strings"
	"testing"

	"github.com/ferry-xfer/ferry"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
)

func TestATopicsMessagesReachOnlyItsHandlerInOrder(t *testing.T) {
	sender, receiver := Closing(t, Must(ferry.NewAgent("sender", ferry.Config{}))), Closing(t, Must(ferry.NewAgent("receiver", ferry.Config{})))
	peer, got := Must(sender.Connect(Context(t), receiver.Ticket())), make(chan string, 8)
	handle := func(topic string) (func(), error) {
		return receiver.Handle(topic, func(n ferry.Notification) { got <- n.From.Name() + ":" + topic + ":" + string(n.Data) })
	}
	send := func(topic, text string) { Check(t, peer.Send(Context(t), topic, []byte(text))) }
	expect := func(want string) {
		t.Helper()
		if text := Await(t, got, want); text != want {
			t.Fatalf("got %q, want %q", text, want)
		}
	}
	stop := Must(handle("a"))
	Must(handle("ab"))
	WantError(t, ErrOf(handle("a")), ferry.ErrExists)
	send("a", "b")
	send("nobody's", "dropped")
	send("ab", "")
	expect("sender:a:b")
	expect("sender:ab:")

	stop()
	send("a", "dropped")
	send("ab", "c")
	expect("sender:ab:c")
	Must(handle("a"))
	stop() // it is the old handler's
	send("a", "d")
	expect("sender:a:d")

	WantError(t, ErrOf(receiver.NextNotification(Cancelled())), context.Canceled)
	WantError(t, ErrOf(handle(strings.Repeat("a", 256))), ferry.ErrLimit)
	WantError(t, peer.Send(Context(t), strings.Repeat("a", 256), nil), ferry.ErrLimit)
}
