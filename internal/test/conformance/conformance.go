// Package conformance is the suite that every transport and every store runs. It tests the guarantees of
// package ferry through its public API, so a back end supplies only a [Harness].
package conformance

import (
	"path"
	"reflect"
	"runtime"
	"testing"

	"github.com/ferry-xfer/ferry"
	"github.com/ferry-xfer/ferry/internal/test/leaktest"
)

// A Harness says what the suite runs on.
type Harness struct {
	// Path is the transport that the agents must end up on.
	Path string
	// Config returns the settings of a new agent.
	Config func() ferry.Config
	// Self has one agent connect to itself.
	Self bool
	// NewRegion makes the regions under test, on both sides of each copy. If it is nil they are registered
	// memory, and the cases that concern only the transport are run too.
	NewRegion RegionFactory
	// Objects says that those regions can be written only whole.
	Objects bool
	// OneSided says that a NIC serves shares of memory while their owner is frozen.
	OneSided bool
	// Scattered has the shares that close under a frozen peer consist of scattered blocks.
	Scattered bool
	// Mappable has shares opt in to mapping.
	Mappable bool
	// OnlyTwoAgents leaves out the cases that need no second agent.
	OnlyTwoAgents bool
	// OnlyProcesses leaves out those that need no second process.
	OnlyProcesses bool
	// OneProcess says that the transport cannot reach another.
	OneProcess bool
	// Emulated says that connecting may take seconds, and bytes move slowly.
	Emulated bool
	// SkipLeakCheck lets a case leave goroutines and descriptors behind.
	SkipLeakCheck bool
}

// What a case needs.
const (
	anyRegion = 1 << iota // it holds for every kind of region that can be written anywhere
	twoAgents
	wholeWrites
	processes
	helpers     = twoAgents | processes
	evenObjects = anyRegion | wholeWrites
)

var cases = []struct {
	needs int
	run   func(*testing.T, *Pair)
}{
	// 1. Done means done.
	{anyRegion, scatteredBlocksArriveInPlace},
	{evenObjects, wholeRegionsAreCopiedFromAndToEverySide},
	{anyRegion, piecesNeedNotLineUp},
	{anyRegion, listsSpanManyRegionsAndShares},
	{anyRegion | helpers, anotherProcessIsServedWithoutCallingTheLibrary},
	{evenObjects | helpers, aWriteToAFrozenPeerIsNotDone},
	{0, emptyCopiesAreLegalAndStillNotify},
	{twoAgents, badCopiesAreRefusedBeforeAnyByteMoves},
	{twoAgents, manyGoroutinesCopyBothWaysAtOnce},
	{0, moreRequestsThanALaneHasSlots},
	{0, storesWorkOnEverySideOfACopy},
	{0, aStoresFailuresAreNamed},
	{0, aStoreThatMovesHalfAtATimeStillCompletes},

	// 2. Returned means released.
	{anyRegion, aCancelledCopyLeavesItsMemoryAlone},
	{evenObjects, aCancelledLocalCopyReleasesBothSides},
	{anyRegion, aCancelledWriteNeverOverwritesALaterOne},
	{anyRegion | helpers, aFrozenPeerHoldsNoMemoryOfACancelledCopy},
	{0, aFailedPieceWaitsForASlowOne},
	{0, aWriteThatNeverLeftItsStoreRaisesNoFence},
	{0, aSlowWriteThatWasCancelledHoldsBackLaterOnes},

	// 3. Closed means closed.
	{anyRegion, noWriteArrivesOnceAccessHasEnded},
	{evenObjects, noReadSucceedsWithLaterBytes},
	{anyRegion | helpers, aShareClosesUnderAFrozenPeer},
	{evenObjects, aShareExpiresUnlessItIsRenewed},
	{anyRegion, closingARegionClosesTheSharesThatTouchIt},
	{0, aShareNameBelongsToOneShareAtATime},
	{0, theSameAddressCanBeRegisteredAgain},
	{0, closingWaitsForASlowStoreAndHoldsUpNothingElse},

	// 4. Any order of closing is safe.
	{evenObjects, closingARegionUnderLiveIO},
	{anyRegion, everyOrderOfClosingIsSafeUnderLoad},
	{0, aRequestIsStartedAgainHoweverItWasSeenToEnd},

	// 5. A notification follows its data.
	{evenObjects, aNotificationFollowsItsData},
	{evenObjects, aFailedCopySendsNoNotification},
	{0, notificationsArriveInTheOrderOfTheirCalls},
	{0, messagesOfEverySize},
	{twoAgents, theSenderOfANotificationIsUsable},
	{twoAgents, queuedMessagesOutliveTheirSender},
	{twoAgents, aReceiverMayCloseAsSoonAsItIsNotified},

	// 6. Nothing hangs on a peer.
	{helpers, aFrozenPeerStallsNobodyElseAndIsLostUntilItWakes},
	{helpers, aKilledPeerIsLostWithoutWaitingForItsTimeout},
	{helpers, aTargetLearnsThatItsWriterJoinedAndWasKilled},
	{anyRegion, aTargetLearnsThatAWriteFailed},
	{0, aTransferEndsThoughNobodyWaitsForIt},
	{0, connectWorksAgainAfterEitherSideCloses},

	// 7. Set-up is all or nothing. Every case is checked for leaks, too.
	{twoAgents, aConnectThatIsCutShortLeavesNothingBehind},

	// 8. Only the invited get in, and only where invited. Every queue is bounded.
	{twoAgents, anAgentWithoutCredentialsIsDenied},
	{anyRegion, aShareGivesOnlyItsOwnAccess},
	{twoAgents, aFullQueueHoldsUpOnlyThatSendersMessages},
	{twoAgents, aFullQueueThatHasNeverBeenReadIsAnError},
	{0, creditThatIsHeldBackNeverBlocksASenderWithRoom},
	{0, extraMemoryDoesNotGrowWithTheBytes},

	// 9. No silent fallback.
	{twoAgents, thePathAndAnyFallbackCanBeAskedFor},

	// All of them at once.
	{anyRegion, randomProgramsAgreeWithTheModel},
}

// Run runs the suite. Call it first in a test or subtest: see [Harness.Launcher].
func Run(t *testing.T, h Harness) {
	launcher := h.Launcher(t)
	for _, c := range cases {
		if (h.NewRegion != nil && c.needs&anyRegion == 0) || (h.Objects && c.needs&wholeWrites == 0) || (h.Self && c.needs&twoAgents != 0) ||
			(h.OneProcess && c.needs&processes != 0) {
			continue
		}
		if (h.OnlyTwoAgents && c.needs&twoAgents == 0) || (h.OnlyProcesses && c.needs&processes == 0) {
			continue
		}
		name := path.Ext(runtime.FuncForPC(reflect.ValueOf(c.run).Pointer()).Name())[1:]
		t.Run(name, func(t *testing.T) {
			if !h.SkipLeakCheck {
				leaktest.During(t)
			}
			p := h.NewPair(t)
			p.launcher = launcher
			c.run(t, p)
		})
	}
}
