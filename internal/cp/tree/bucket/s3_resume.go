package bucket

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"

	"github.com/ferry-xfer/ferry/internal/cp/tree"
	"github.com/ferry-xfer/ferry/internal/driver/s3error"
)

// This file resumes the upload of a large file to S3. The store's uploader begins every time with the first part, and
// aborts when it fails. A middleware of its client answers from a journal the requests that an earlier copy has
// made, and leaves the aborting to Finish.

// abortWait bounds an abort, which goes on after an interrupt.
const abortWait = 10 * time.Second

// beginResumable leaves the upload as one that cannot be resumed if there is nowhere to keep a journal.
func (b *s3Bucket) beginResumable(ctx context.Context, key string, e tree.Entry) {
	cache, err := os.UserCacheDir()
	dir := filepath.Join(cache, "ferry", "uploads", tree.Fingerprint(aws.ToString(b.Client().Options().BaseEndpoint)+" "+b.name))
	if err != nil || os.MkdirAll(dir, 0o700) != nil {
		return
	}
	b.swept.Do(func() { b.sweep(ctx, dir) })
	if j, err := openJournal(filepath.Join(dir, tree.Fingerprint(key))); err == nil {
		j.version = fmt.Sprint(e.Version, e.Size, e.Mode, e.ModTime.UTC())
		b.journals.Store(key, j)
	}
}

// endResumable keeps the upload only if it has been interrupted.
func (b *s3Bucket) endResumable(ctx context.Context, key string, e *tree.Entry) {
	if held, ok := b.journals.LoadAndDelete(key); ok {
		j := held.(*journal)
		if !errors.Is(e.Err, tree.ErrInterrupted) {
			b.abort(ctx, j)
		}
		e.Resume, e.Saved = j.close()
	}
}

// sweep aborts the uploads that nobody has come back for.
func (b *s3Bucket) sweep(ctx context.Context, dir string) {
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		if info, err := file.Info(); err != nil || time.Since(info.ModTime()) < tree.KeptFor {
			continue
		}
		if j, err := openJournal(filepath.Join(dir, file.Name())); err == nil {
			b.abort(ctx, j)
			j.close()
		}
	}
}

// abort leaves to a lifecycle rule an upload that the store will not let it remove.
func (b *s3Bucket) abort(ctx context.Context, j *journal) {
	if old := j.restart(upload{}); old.ID != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortWait)
		defer cancel()
		_, _ = b.Client().AbortMultipartUpload(ctx, &awss3.AbortMultipartUploadInput{Bucket: &b.name, Key: &old.Key, UploadId: &old.ID})
	}
}

func (b *s3Bucket) addReplay(stack *middleware.Stack) error {
	return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("ResumeUpload",
		func(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (out middleware.InitializeOutput, metadata middleware.Metadata, err error) {
			send := func() (any, error) {
				out, metadata, err = next.HandleInitialize(ctx, in)
				return out.Result, err
			}
			result, err := b.replay(ctx, in.Parameters, send)
			return middleware.InitializeOutput{Result: result}, metadata, err
		}), middleware.Before)
}

// replay returns the response to a request, from a journal or else from send.
func (b *s3Bucket) replay(ctx context.Context, request any, send func() (any, error)) (any, error) {
	switch in := request.(type) {
	case *awss3.CreateMultipartUploadInput:
		if j, ok := b.journals.Load(*in.Key); ok {
			return b.beginUpload(ctx, j.(*journal), in, send)
		}
	case *awss3.UploadPartInput:
		if j := b.journalOf(in.Key, in.UploadId); j != nil {
			return sendPart(j, in, send)
		}
	case *awss3.CompleteMultipartUploadInput:
		if j := b.journalOf(in.Key, in.UploadId); j != nil {
			response, err := send()
			if err == nil || isUploadGone(err) {
				j.restart(upload{})
			}
			return response, err
		}
	case *awss3.AbortMultipartUploadInput:
		if b.journalOf(in.Key, in.UploadId) != nil {
			return &awss3.AbortMultipartUploadOutput{}, nil
		}
	}
	return send()
}

func (b *s3Bucket) journalOf(key, id *string) *journal {
	if j, ok := b.journals.Load(*key); ok && j.(*journal).current().ID == *id {
		return j.(*journal)
	}
	return nil
}

func (b *s3Bucket) beginUpload(ctx context.Context, j *journal, in *awss3.CreateMultipartUploadInput, send func() (any, error)) (any, error) {
	of := tree.Fingerprint(fmt.Sprint(*in.Key, " ", j.version, " ", in.ChecksumAlgorithm, " ", in.ChecksumType))
	if earlier := j.current(); earlier.Of == of {
		return &awss3.CreateMultipartUploadOutput{UploadId: &earlier.ID, ChecksumType: earlier.ChecksumType}, nil
	}
	b.abort(ctx, j)
	response, err := send()
	if out, _ := response.(*awss3.CreateMultipartUploadOutput); err == nil {
		j.restart(upload{Key: *in.Key, ID: aws.ToString(out.UploadId), Of: of, ChecksumType: out.ChecksumType})
	}
	return response, err
}

func sendPart(j *journal, in *awss3.UploadPartInput, send func() (any, error)) (any, error) {
	number, size := *in.PartNumber, *in.ContentLength
	sent := fmt.Sprint(size, " ", aws.ToString(in.ContentMD5), " ", aws.ToString(in.ChecksumCRC32))
	if earlier, ok := j.reuse(number, sent, size); ok {
		return &awss3.UploadPartOutput{ETag: earlier.ETag, ChecksumCRC32: earlier.CRC32}, nil
	}
	response, err := send()
	if out, _ := response.(*awss3.UploadPartOutput); err == nil {
		j.add(part{Number: number, Sent: sent, ETag: out.ETag, CRC32: out.ChecksumCRC32}, size)
	} else if isUploadGone(err) {
		j.restart(upload{})
	}
	return response, err
}

// isUploadGone recognises an upload that a lifecycle rule has removed since it was interrupted.
func isUploadGone(err error) bool { return s3error.CodeOf(err) == "NoSuchUpload" }
