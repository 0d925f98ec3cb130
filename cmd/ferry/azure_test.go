package main

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"

	"github.com/ferry-xfer/ferry/internal/test/azuretest"
	. "github.com/ferry-xfer/ferry/internal/test/testkit"
	"github.com/ferry-xfer/ferry/internal/test/treetest"
)

func TestAzureKeepsATree(t *testing.T) {
	t.Parallel()
	store := azuretest.New(t)
	original, back := awkwardTree(t, "q?x=1&y#%41"), treetest.Write(t, nil)
	sh, top := terminal{t, original, store.Env()}, "az://"+store.Container+"/"
	sh.succeeds("cp", "-r", "a", top+"x/y")
	wantText(t, sh.succeeds("cp", "-r", "a", top+"x/y"), "Copied 0 files")
	wantText(t, sh.succeeds("ls", top+"x/y"), "hollow/", "link -> large")
	sh.succeeds("cp", "-r", top+"x/y", top+"z")
	sh.succeeds("cp", "-r", top+"z", back+"/a")
	wantSameTree(t, back, original)

	sh.fails("no such container", "ls", "az://absent")
	sh.fails("no such container", "cp", "a/-n", "az://absent/new")
	sh.fails("no such object", "cp", top+"absent", "new")
	sh.fails("take it for another", "cp", "a/-n", top+"new.")
	sh.env = append(sh.env, "AZURE_STORAGE_CONNECTION_STRING="+store.ConnectionString()+";AccountKey=aHVzaA==")
	sh.fails("credentials", "cp", "a/-n", top+"new")
}

func TestTheDirectoriesOfOtherAzureToolsAreDirectories(t *testing.T) {
	t.Parallel()
	direct := azuretest.New(t)
	folder := &blockblob.UploadOptions{Metadata: map[string]*string{"hdi_isfolder": new("true")}}
	for _, name := range []string{"d", "d/e", "hollow"} {
		Must(direct.Client.NewBlockBlobClient(name).Upload(Context(t), streaming.NopCloser(bytes.NewReader(nil)), folder))
	}
	direct.Put("d.txt", []byte("between"))
	direct.Put("d/e/f", []byte("f"))
	// Each page has one blob. A SAS token, unlike a key, does not sign the query.
	store := direct.Behind(t, func(store http.Handler, w http.ResponseWriter, r *http.Request) {
		if query := r.URL.Query(); query.Get("comp") == "list" && !query.Has("maxresults") {
			r.URL.RawQuery += "&maxresults=1"
		}
		store.ServeHTTP(w, r)
	})
	sh := terminal{t, treetest.Write(t, treetest.Files{"new/g": "g"}), append(store.Env(), "AZURE_STORAGE_CONNECTION_STRING="+store.WithSAS("rwl"))}
	top := "az://" + store.Container
	if listed := sh.succeeds("ls", top); strings.Count(listed, " d/") != 1 {
		t.Errorf("the listing is %q", listed)
	}
	sh.succeeds("cp", "new/g", top+"/hollow")
	sh.succeeds("cp", "-r", "new/.", top)
	sh.succeeds("cp", "-r", top, "back")
	treetest.Want(t, treetest.Read(t, sh.dir+"/back"), treetest.Files{"d.txt": "between", "d/e/f": "f", "hollow/g": "g", "g": "g"})
}

func TestASASTokenOnTheCommandLineIsNotShown(t *testing.T) {
	t.Parallel()
	sh := terminal{t, t.TempDir(), []string{"AZURE_STORAGE_CONNECTION_STRING=BlobEndpoint=http://127.0.0.1:1"}}
	said := sh.fails("az://CONTAINER/BLOB", "ls", "az://box/name?sp=r&sig=hush") + typedCommand("--azure_blob_account_url=http://127.0.0.1:1/?sig=hush&sp=r")
	if strings.Contains(said, "hush") {
		t.Errorf("%q has the token", said)
	}
}

func TestBenchMovesBlocksToAndFromBlobs(t *testing.T) {
	store := azuretest.New(t)
	store.Put("0", []byte("theirs"))
	t.Setenv("AZURE_CA_BUNDLE", "")
	account := " --backend AZURE_BLOB --azure_blob_connection_string " + store.ConnectionString() + " --azure_blob_container_name "
	for flags, baseline := range map[string]string{"--op_type WRITE --num_threads 2": "plain PutBlob", "--op_type READ --layout scatter": "plain GetBlob"} {
		rows := benchRows(t, flags+account+store.Container+" --start_block_size 1001 --max_block_size 2002 --start_batch_size 3 --num_iter 2 --warmup_iter 0 --total_buffer_size 50000 --baseline")
		wantBenchRows(t, rows, 2, map[string]any{"backend": "AZURE_BLOB", "path": "azure", "requests": 2.0, "baseline": baseline})
	}
	if names := store.Names(); !slices.Equal(names, []string{"0"}) {
		t.Errorf("the container holds %q", names)
	}
	WantError(t, ErrOf(benchHere(t, account+"absent")), nil, "no such container")
}
