"""The Vercel AI SDK's `useChat`."""
